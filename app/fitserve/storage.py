"""Blobs, each stored whole under the SHA-256 of its content, in a folder or on S3."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from time import time
from typing import Any
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from fitserve.errors import OutOfReach, Unavailable
from fitserve.logs import log
from fitserve.settings import Settings

# By default obstore would try for three minutes, yet give up on any transfer after 30 seconds.
_CLIENT: Any = {"connect_timeout": "5s", "read_timeout": "30s", "timeout": "6h"}
# Only an endpoint that is given as `http://` goes without TLS.
_CLIENT["allow_http"] = True
_RETRIES: Any = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
_SECONDS_TO_WRITE = 600


def digest_of(content: bytes | Path) -> str:
    """Return the name that this content has in the store."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify(digest: str, content: bytes | Path) -> None:
    if digest_of(content) != digest:
        raise Unavailable(f"The stored file {digest} is damaged. Restore it from a backup.")


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Store:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        location = settings.storage_url or str(settings.folder("store"))
        if "://" in location and not location.startswith("file://"):
            try:
                self._objects = from_url(location, client_options=_CLIENT, retry_config=_RETRIES)
            except (BaseError, ValueError) as error:
                raise Unavailable(
                    f"FITSERVE_STORAGE_URL cannot be used: {str(error).splitlines()[0]}"
                ) from error
        else:
            is_url = location.startswith("file://")
            path = location.replace("file://localhost/", "/", 1).removeprefix("file://")
            folder = Path(unquote(path) if is_url else location)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._objects = LocalStore(folder.absolute())

    def put(self, digest: str, content: bytes | Path) -> None:
        with _reaching_store():
            if not (isinstance(self._objects, LocalStore) and (folder := self._objects.prefix)):
                self._objects.put(digest, content)
                return
            if isinstance(content, bytes) or not _link(content, folder / digest):
                self._objects.put(digest, content)
            # The row that names a blob must not outlive the blob in a power cut.
            sync(folder / digest)
            sync(folder)

    def get(self, digest: str) -> bytes:
        with self.as_file(digest) as path:
            content = path.read_bytes()
        verify(digest, content)
        return content

    @contextmanager
    def as_file(self, digest: str) -> Iterator[Path]:
        """The blob as a local file, to be read only. `verify` tells whether it is whole."""
        with ExitStack() as stack:
            with _reaching_store():
                if isinstance(self._objects, LocalStore) and (folder := self._objects.prefix):
                    path = (folder / digest).resolve(strict=True)
                else:
                    path = stack.enter_context(self._settings.scratch_file())
                    with path.open("wb") as file:
                        file.writelines(self._objects.get(digest).stream())
            yield path

    def delete(self, digest: str) -> None:
        with _reaching_store(), suppress(FileNotFoundError):
            self._objects.delete(digest)

    def clear_unfinished(self, seconds: float = _SECONDS_TO_WRITE) -> None:
        """Delete a folder's half-written blobs, which have a `#` in their names."""
        if isinstance(self._objects, LocalStore) and (folder := self._objects.prefix):
            for path in folder.glob(f"{'[0-9a-f]' * 64}#*"):
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < time() - seconds:
                        path.unlink()


def _link(source: Path, target: Path) -> bool:
    """Put a finished file in place without copying it, if both are on one file system."""
    try:
        target.hardlink_to(source)
    except OSError:
        return False
    return True


@contextmanager
def _reaching_store() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise Unavailable(
            "A stored file is absent. Check that every process has the same FITSERVE_STORAGE_URL."
        ) from error
    except (BaseError, OSError) as error:
        log.warning("store failed", cause=str(error).partition("\n")[0][:500])
        raise OutOfReach("The store is out of reach or full. Try again later.") from error
