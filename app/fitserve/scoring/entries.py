"""Reads the entries of an untrusted zip, in time and memory proportional to its size."""

import re
from io import BytesIO
from math import prod
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np

from fitserve.errors import quote
from fitserve.scoring.arrays import Array
from fitserve.scoring.demands import need, refusal, refusing

# What `zipfile` raises for damage. `RuntimeError` covers the features that it lacks.
_DAMAGE = BadZipFile, EOFError, OverflowError, RuntimeError, ValueError
_ENCRYPTED = 1
# NumPy's own reader evaluates the header, and allocates whatever that claims.
_HEADER = re.compile(
    rb"(?s)\x93NUMPY\x01\x00..\{'descr': '(?P<dtype><[fiu][48]|\|[bu]1)', "
    rb"'fortran_order': (?P<fortran>True|False), "
    rb"'shape': \((?P<shape>\d{1,9},|\d{1,9}, \d{1,9})\), \} {0,200}\n"
)


class Entries:
    """Each entry can be taken once, so that a small file cannot stand for a large model."""

    def __init__(self, content: bytes) -> None:
        with refusing("it is not a whole zip archive, as an exported version is", *_DAMAGE):
            self._archive = ZipFile(BytesIO(content))
        listed = self._archive.infolist()
        self.left = {entry.filename: entry for entry in listed}
        need(len(self.left) == len(listed), "two entries have the same name")
        for entry in listed:
            is_plain = entry.compress_type == ZIP_STORED and entry.compress_size == entry.file_size
            if not is_plain or entry.flag_bits & _ENCRYPTED:
                raise refusal(f"the entry {quote(entry.filename)} is compressed or encrypted")
        total = sum(entry.file_size for entry in listed)
        need(total <= len(content), "its entries claim more bytes than it has")

    def take(self, name: object) -> bytes:
        if not (isinstance(name, str) and name in self.left):
            raise refusal(f"the entry {quote(name)} is absent, or is named twice")
        with refusing(f"the entry {quote(name)} is damaged", *_DAMAGE):
            return self._archive.read(self.left.pop(name))

    def take_array(self, name: object) -> Array:
        """Return an entry as an aligned array in C order."""
        content, what = self.take(name), f"the entry {quote(name)}"
        if not (header := _HEADER.match(content)):
            raise refusal(f"{what} is not a vector or a matrix of plain little-endian numbers")
        dtype = np.dtype(header["dtype"].decode())
        shape = [int(size) for size in header["shape"].split(b",") if size]
        size = len(content) - header.end()
        need(prod(shape) * dtype.itemsize == size, f"{what} does not hold what its header claims")
        values = np.frombuffer(content, dtype, offset=header.end())
        if dtype.kind == "b":
            need((values.view(np.uint8) <= 1).all(), f"{what} holds booleans other than 0 and 1")
        return values.reshape(shape, order="F" if header["fortran"] == b"True" else "C").copy()
