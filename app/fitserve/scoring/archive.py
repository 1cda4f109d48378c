"""The artifact as a file: a zip of `manifest.json` and plain `.npy` arrays, with no pickle."""

from io import BytesIO
from typing import TypeVar
from zipfile import ZipFile, ZipInfo

import msgspec
import numpy as np

from fitserve.errors import Unavailable
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact

Whole = TypeVar("Whole", bound=msgspec.Struct)
FORMAT_VERSION = 1
_MANIFEST = "manifest.json"


class _Manifest(msgspec.Struct):
    format_version: int
    artifact: msgspec.Raw


def dump_artifact(artifact: Artifact) -> bytes:
    """Return the file. Equal artifacts give equal bytes."""
    return dump_parts(artifact)


def load_artifact(content: bytes) -> Artifact:
    """Open a file that `dump_artifact` wrote. The compiled scorers trust its indices."""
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
        archive.writestr(ZipInfo(_MANIFEST), msgspec.json.encode(_Manifest(FORMAT_VERSION, parts)))
    return buffer.getvalue()


def load_parts(content: bytes, kind: type[Whole]) -> Whole:
    with ZipFile(BytesIO(content)) as archive:

        def fetch(_: type, name: str) -> Array:
            with archive.open(name) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        manifest = msgspec.json.decode(archive.read(_MANIFEST), type=_Manifest)
        if manifest.format_version > FORMAT_VERSION:
            raise Unavailable(
                f"This artifact has format {manifest.format_version}, and this release reads up "
                f"to {FORMAT_VERSION}. Upgrade fitserve."
            )
        return msgspec.json.decode(manifest.artifact, type=kind, dec_hook=fetch)
