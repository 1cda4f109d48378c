"""Imported once by the fork server, so that each fit starts with its libraries loaded.

Nothing here may compute: a process that forks after OpenMP or Polars has run can hang.
"""

import gc
from contextlib import suppress
from importlib import import_module

import fitserve.worker.child  # noqa: F401
from fitserve.errors import Unavailable
from fitserve.schemas.algorithms import ALGORITHMS

for name in ALGORITHMS:
    # An algorithm whose system library is absent fails its own jobs, with the reason.
    with suppress(Unavailable):
        import_module(f"fitserve.algorithms.{name}")

# Without this, each child's collector would touch, and so copy, every inherited object.
gc.freeze()
