"""Array types, for the type checker and for Numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np
from numba import njit, types

Array = np.ndarray[Any, Any]
Result = TypeVar("Result")


class Part(msgspec.Struct, tag=str.lower, tag_field="kind", dict=True, eq=False):
    """A part of an artifact. Its class name and its fields are its stored form."""


def reads(dtype: str, dimensions: int = 1) -> Any:
    """The type of a C-ordered array that a kernel only reads; writable ones pass as well."""
    return types.Array(getattr(types, dtype), dimensions, "C", readonly=True)


def writes(dtype: str, dimensions: int = 1) -> Any:
    """The type of a C-ordered array that a kernel fills."""
    return types.Array(getattr(types, dtype), dimensions, "C")


def kernel(
    *arguments: Any, returns: str = "void", **options: Any
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Compile a function at import, for these types alone, so that no request waits for it."""
    result, *inputs = (
        getattr(types, a) if isinstance(a, str) else a for a in (returns, *arguments)
    )
    signature = result(*inputs)
    return njit(signature, cache=True, nogil=True, error_model="numpy", **options)
