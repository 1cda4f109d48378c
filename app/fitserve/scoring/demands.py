"""The words in which checks of an untrusted file are written."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from fitserve.errors import InvalidModelFile
from fitserve.scoring.arrays import Array

ROUNDING = 1e-6


def refusal(fault: str) -> InvalidModelFile:
    return InvalidModelFile(f"The file cannot be used: {fault}. Export the version again.")


def need(condition: object, fault: str) -> None:
    if not condition:
        raise refusal(fault)


@contextmanager
def refusing(fault: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn these errors of a library that reads the file into a refusal."""
    try:
        yield
    except kinds as error:
        raise refusal(f"{fault} ({str(error)[:200]})") from error


def need_array(
    array: Array, name: str, *shape: int | None, dtype: str = "float64", finite: bool = True
) -> None:
    """Demand a type and a shape, in which `None` stands for any length."""
    need(array.dtype == dtype, f"`{name}` holds {array.dtype}, not {dtype}")
    fits = array.ndim == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    )
    need(fits, f"`{name}` has the shape {array.shape}, not {str(shape).replace('None', 'any')}")
    need(not finite or np.isfinite(array).all(), f"`{name}` holds a number that is not finite")


def need_range(values: Array, name: str, low: float, stop: float) -> None:
    """Demand values from `low` up to, and not including, `stop`."""
    is_inside = (values >= low) & (values < stop)
    need(is_inside.all(), f"`{name}` holds a value below {low:g}, or not below {stop:g}")


def need_indices(values: Array, name: str, stop: int) -> None:
    """Demand that floats which are used as indices are whole, and in range."""
    need_range(values, name, 0, stop)
    need((values == np.floor(values)).all(), f"`{name}` holds an index that is not whole")


def need_order(values: Array, name: str) -> None:
    need((values[1:] >= values[:-1]).all(), f"`{name}` is not in order")
