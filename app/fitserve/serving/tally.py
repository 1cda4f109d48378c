"""Counts of predictions, in one file that every API process maps into its memory.

A process writes only to pages that it appended itself, so counting takes no lock, and a count
outlives the process that made it. The file has no name, and so goes when the service does.
"""

import fcntl
import mmap
import os
from bisect import bisect_left
from collections.abc import Iterator
from multiprocessing.reduction import DupFd
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, Self

import numpy as np

BOUNDS = (5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0)
# A record is its labels as text, then the rows, the seconds, and the requests in each bucket.
ROWS, SECONDS, FIRST_BUCKET = range(3)
_RECORD = np.dtype([("labels", "S120"), ("counts", "f8", FIRST_BUCKET + len(BOUNDS) + 1)])
_PAGE_BYTES = 2**16

# The model, the version, and the answer's status or what became of rows, such as `log:dropped`.
Labels = tuple[str, int | str, int | str]


class Tally:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._counts: dict[Labels, Any] = {}
        self._free: Iterator[Any] = iter(())
        self._adding = Lock()

    @classmethod
    def create(cls, folder: Path) -> Self:
        with TemporaryFile(dir=folder) as file:
            return cls(os.dup(file.fileno()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (DupFd(self._descriptor),)

    def count(self, labels: Labels, rows: int, seconds: float) -> None:
        """Count a request. Only one thread at a time may count under the same labels."""
        counts = self._counts.get(labels) or self._add(labels)
        counts[ROWS] += rows
        counts[SECONDS] += seconds
        counts[FIRST_BUCKET + bisect_left(BOUNDS, seconds)] += 1

    def add(self, labels: Labels, rows: int) -> None:
        """Count rows that are no request of their own."""
        (self._counts.get(labels) or self._add(labels))[ROWS] += rows

    def totals(self) -> dict[tuple[str, ...], Any]:
        """Return the counts of all processes, by their labels."""
        size = os.fstat(self._descriptor).st_size // _PAGE_BYTES * _PAGE_BYTES
        records = np.frombuffer(os.pread(self._descriptor, size, 0), _RECORD)
        records = records[records["counts"].any(axis=1)]
        totals: dict[tuple[str, ...], Any] = {}
        for text, counts in zip(records["labels"], records["counts"], strict=True):
            labels = tuple(text.decode().split(" "))
            totals[labels] = totals.get(labels, 0) + counts
        return totals

    def _add(self, labels: Labels) -> Any:
        with self._adding:
            if (record := next(self._free, None)) is None:
                try:
                    self._free = self._append_page()
                except OSError:
                    # On a full disk, predictions go on uncounted.
                    return [0.0] * _RECORD["counts"].shape[0]
                record = next(self._free)
        record["labels"] = " ".join(map(str, labels))
        self._counts[labels] = record["counts"].data
        return self._counts[labels]

    def _append_page(self) -> Iterator[Any]:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            start = os.fstat(self._descriptor).st_size // _PAGE_BYTES * _PAGE_BYTES
            if os.pwrite(self._descriptor, bytes(_PAGE_BYTES), start) < _PAGE_BYTES:
                raise OSError
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
        return iter(np.frombuffer(mmap.mmap(self._descriptor, _PAGE_BYTES, offset=start), _RECORD))


def _inherit(duplicate: Any) -> Tally:
    return Tally(duplicate.detach())
