"""Tells what a living process uses from what a killed one left behind.

A process holds a lock on each such file or folder, and the system frees it however the process
ends, a power cut included.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from multiprocessing.util import get_temp_dir
from pathlib import Path
from tempfile import gettempdir
from time import time

# Between making a path and holding it, its maker has no lock yet.
_SECONDS_TO_TAKE_HOLD = 2
_MARK = "fitserve"


def hold(path: Path) -> int:
    """Mark a path as in use, until the descriptor that is returned is closed."""
    descriptor = os.open(path, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def find_abandoned(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            continue
        try:
            with suppress(BlockingIOError):
                if os.fstat(descriptor).st_mtime < time() - _SECONDS_TO_TAKE_HOLD:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    yield path
        finally:
            os.close(descriptor)


@cache
def hold_sockets() -> Path:
    """Return, marked as ours, the folder where `multiprocessing` keeps this process's sockets."""
    (mark := Path(get_temp_dir(), _MARK)).touch()
    hold(mark)
    return mark.parent


def clear_leftovers(scratch: Path) -> None:
    for folder in find_abandoned(scratch.iterdir()):
        shutil.rmtree(folder, ignore_errors=True)
    marks = (folder / _MARK for folder in Path(gettempdir()).glob("pymp-*"))
    for mark in find_abandoned(marks):
        shutil.rmtree(mark.parent, ignore_errors=True)
