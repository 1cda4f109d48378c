"""An exported file taken apart, to be changed and put together again."""

import json
from io import BytesIO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np


def take_apart(content):
    """Return each entry by its name: a document, an array, or the entries of an inner zip."""
    readers = {"json": json.loads, "npy": lambda data: np.load(BytesIO(data)), "npz": take_apart}
    with ZipFile(BytesIO(content)) as archive:
        return {
            name: readers[name.split(".")[-1]](archive.read(name)) for name in archive.NameToInfo
        }


def put_together(entries, compression=ZIP_STORED):
    buffer = BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, value in entries.items():
            archive.writestr(ZipInfo(name), as_entry(name, value), compression)
    return buffer.getvalue()


def as_entry(name, value):
    if isinstance(value, bytes):
        return value
    if name.endswith(".npy"):
        np.save(buffer := BytesIO(), value)
        return buffer.getvalue()
    return put_together(value) if name.endswith(".npz") else json.dumps(value).encode()


def places(document):
    """Yield the container and the key of every value in a document."""
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


class Opened:
    def __init__(self, content):
        self.entries = take_apart(content)
        self.artifact = self.entries["manifest.json"]["artifact"]
        self.details, self.report = self.entries["details.json"], self.entries["report.json"]
        self.evidence = self.entries["evidence.npz"]

    def parts(self):
        found = (owner[key] for owner, key in places(self.entries["manifest.json"]))
        return [one for one in found if isinstance(one, dict) and "kind" in one]

    def part(self, kind):
        return next(one for one in self.parts() if one["kind"] == kind)

    def array(self, kind, field):
        return self.entries[self.part(kind)[field]]

    def replace(self, kind, **arrays):
        for field, array in arrays.items():
            self.entries[self.part(kind)[field]] = array

    def close(self):
        return put_together(self.entries)
