"""The artifact as a file: a zip of `manifest.json` and plain `.npy` arrays, with no pickle."""

from collections.abc import Callable
from io import BytesIO
from typing import TypeVar
from zipfile import ZipFile, ZipInfo

import msgspec
import numpy as np

from fitserve.errors import FitserveError, Unavailable
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact

Whole = TypeVar("Whole", bound=msgspec.Struct)
FORMAT_VERSION = 1
MANIFEST = "manifest.json"


class _Manifest(msgspec.Struct):
    format_version: int
    artifact: msgspec.Raw = msgspec.Raw(b"null")


def dump_artifact(artifact: Artifact) -> bytes:
    """Return the file. Equal artifacts give equal bytes."""
    return dump_parts(artifact)


def load_artifact(content: bytes) -> Artifact:
    """Open a file that `dump_artifact` wrote here. Any other goes through `read_artifact`."""
    return load_parts(content, Artifact)


def dump_parts(whole: msgspec.Struct) -> bytes:
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:

        def store(array: Array | np.generic) -> object:
            if isinstance(array, np.generic):
                return array.item()
            name = f"arrays/{len(archive.filelist)}.npy"
            with archive.open(ZipInfo(name), "w", force_zip64=True) as file:
                np.save(file, np.ascontiguousarray(array), allow_pickle=False)
            return name

        parts = msgspec.Raw(msgspec.json.encode(whole, enc_hook=store))
        archive.writestr(ZipInfo(MANIFEST), msgspec.json.encode(_Manifest(FORMAT_VERSION, parts)))
    return buffer.getvalue()


def load_parts(content: bytes, kind: type[Whole]) -> Whole:
    with ZipFile(BytesIO(content)) as archive:

        def fetch(name: str) -> Array:
            with archive.open(name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        return decode(archive.read(MANIFEST), kind, fetch, Unavailable)


def decode(
    text: bytes, kind: type[Whole], fetch: Callable[[str], Array], too_new: type[FitserveError]
) -> Whole:
    """Build the parts that a manifest describes, fetching each array by its name."""
    manifest = msgspec.json.decode(text, type=_Manifest)
    if manifest.format_version > FORMAT_VERSION:
        raise too_new(
            f"This artifact has format {manifest.format_version}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade fitserve."
        )
    return msgspec.json.decode(manifest.artifact, type=kind, dec_hook=lambda _, name: fetch(name))
