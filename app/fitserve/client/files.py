"""Files on their way to the server and back, never whole in memory."""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from io import BytesIO, TextIOBase
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryFile
from typing import IO, Any, TypeGuard

from fitserve.client.options import OnBytes
from fitserve.errors import InvalidRequest
from fitserve.schemas.datasets import as_filename

FilePath = str | os.PathLike[str]
File = FilePath | bytes | IO[bytes]
Target = FilePath | IO[bytes]

_BYTES_AT_ONCE = 2**20


def is_file(table: Any) -> TypeGuard[File]:
    return isinstance(table, str | os.PathLike | bytes | AbstractContextManager)


class Body:
    """The rest of a file as a request's body, which a retry can read again."""

    def __init__(self, file: IO[bytes], filename: str | None, on_upload: OnBytes | None) -> None:
        self._file, self._start, self._on_upload = file, file.tell(), on_upload
        self.size = file.seek(0, os.SEEK_END) - self._start
        self.headers = {"Content-Length": str(self.size)}
        self.filename = filename

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(self._start)
        for sent in range(0, self.size, _BYTES_AT_ONCE):
            size = min(_BYTES_AT_ONCE, self.size - sent)
            if len(chunk := self._file.read(size)) < size:
                raise OSError("The file became shorter while it was being sent.")
            yield chunk
            if self._on_upload:
                self._on_upload(sent + size, self.size)


@contextmanager
def open_body(source: File, on_upload: OnBytes | None = None) -> Iterator[Body]:
    filename = None
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            filename = as_filename(Path(source).name)
            source = stack.enter_context(Path(source).expanduser().open("rb"))
        file = BytesIO(source) if isinstance(source, bytes) else source
        if isinstance(file, TextIOBase):
            raise InvalidRequest("The file is open as text. Give its path, or open it with 'rb'.")
        if not file.seekable():
            copy = stack.enter_context(TemporaryFile())
            shutil.copyfileobj(file, copy, _BYTES_AT_ONCE)
            copy.seek(0)
            file = copy
        yield Body(file, filename, on_upload)


@contextmanager
def open_target(target: Target) -> Iterator[IO[bytes]]:
    """A path gets the whole content or stays as it was, so it may be the input too."""
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    path = Path(target).expanduser()
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    draft = path.with_name(f".fitserve-{token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(target)
        raise
    finally:
        draft.unlink(missing_ok=True)
