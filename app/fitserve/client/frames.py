"""A caller's rows as a Polars frame, and an answer in the kind that the rows came in.

pandas is used only if the caller has imported it, and pyarrow only for a column that it holds.
"""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from fitserve.errors import InvalidRequest, InvalidRows, quote, quote_all, suggest
from fitserve.tables.values import as_series

_PLAIN = {bool, int, str, type(None)}


def to_frame(table: Any, find_columns: Callable[[], Sequence[str]] | None = None) -> pl.DataFrame:
    """`find_columns` gives the names for a matrix or for lists, which are refused without it."""
    if isinstance(table, pl.DataFrame):
        if pl.Object not in table.dtypes:
            return table
        return _join([(column.name, to_series(column)) for column in table])
    if _is_pandas(table):
        return _join([(name, to_series(column)) for name, column in table.items()])
    if isinstance(table, np.ndarray) and table.dtype.names:
        return _join([(name, to_series(table[name])) for name in table.dtype.names])
    rows = [table] if isinstance(table, Mapping) else table
    kinds = set(map(type, rows)) if isinstance(rows, list | tuple) else set()
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        names = dict.fromkeys(chain.from_iterable(rows))
        return _join([(name, _from_values([row.get(name) for row in rows])) for name in names])
    is_matrix = isinstance(rows, np.ndarray) and rows.ndim == 2
    if find_columns and (is_matrix or isinstance(rows, list | tuple)):
        return _from_matrix(rows, find_columns())
    raise InvalidRequest(
        f"Rows cannot be read from this {type(table).__name__}. Give a path, a pandas or Polars "
        f"frame, or a list of records{', or a matrix of two dimensions' * bool(find_columns)}."
    )


def to_series(values: Any) -> pl.Series:
    """Take a column of any library's, or any other values. Every kind of gap becomes null."""
    if isinstance(values, pl.Series):
        return _from_values(values.to_list()) if values.dtype == pl.Object else values
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
        return _from_numpy(np.asarray(values))
    if dtype is None or isinstance(dtype, np.dtype):
        return _from_values(values.tolist() if hasattr(values, "tolist") else list(values))
    array = getattr(values, "array", values)
    if hasattr(dtype, "categories"):
        return to_series(dtype.categories).gather(pl.Series(array.codes).replace(-1, None))
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(array.__arrow_array__())
    if dtype.kind == "M":
        return _from_numpy(array.tz_convert(None).to_numpy())
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        filled = _from_numpy(array.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)))
        return filled.set(pl.Series(array.isna()), None)
    return _from_values(array.tolist())


def to_list(values: Any) -> list[Any]:
    """Return plain values, or a list of them for each row of a matrix or a frame."""
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__iter__"):
        raise InvalidRequest(f"{quote(values)} is no list with a value for each row.")
    if isinstance(values, pl.DataFrame) or _is_pandas(values):
        return list(map(list, to_frame(values).rows()))
    if isinstance(values, list | tuple) or getattr(values, "ndim", 1) > 1:
        return [
            to_list(one) if isinstance(one, list | tuple | np.ndarray) else _plain(one)
            for one in values
        ]
    return to_series(values).to_list()


def to_ids(values: Any) -> list[Any]:
    """pandas turns whole numbers into floats at the first gap, and an id is no float."""
    return [int(one) if type(one) is float and one.is_integer() else one for one in to_list(values)]


def find_categories(table: Any) -> dict[str, list[Any] | None]:
    """Return the columns that the caller typed as categories, with their levels if in order."""
    if _is_pandas(table):
        return {
            str(name): to_list(column.cat.remove_unused_categories().cat.categories)
            if column.cat.ordered
            else None
            for name, column in table.items()
            if column.dtype == "category"
        }
    if not isinstance(table, pl.DataFrame):
        return {}
    return {
        column.name: column.drop_nulls().unique().sort().to_list()
        if column.dtype == pl.Enum
        else None
        for column in table
        if column.dtype in (pl.Enum, pl.Categorical)
    }


def find_places(frame: pl.DataFrame, names: Sequence[object]) -> list[int]:
    places = {name: place for place, name in enumerate(frame.columns)}
    for name in map(str, names):
        if name not in places:
            raise InvalidRows(f"The table lacks {quote(name)}. {suggest(name, places)}")
    return list(dict.fromkeys(places[str(name)] for name in names))


def in_kind(answer: pl.DataFrame, table: Any, frame: pl.DataFrame, kept: dict[str, str]) -> Any:
    """Return the answer as the table's kind, after these of its columns, under their new names."""
    places = find_places(frame, list(kept))
    if _is_pandas(table):
        pandas = sys.modules["pandas"]
        columns = {
            one.name: one.to_list() if one.dtype == pl.List else one.to_numpy() for one in answer
        }
        own = pandas.DataFrame(columns, index=table.index)
        if not kept:
            return own
        renamed = {name: new for name, new in kept.items() if new != name}
        return pandas.concat([table.iloc[:, places].rename(columns=renamed), own], axis=1)
    if kept:
        answer = pl.DataFrame(
            [*map(pl.Series.alias, map(frame.to_series, places), kept.values()), *answer]
        )
    if isinstance(table, pl.DataFrame):
        return answer
    if isinstance(table, np.ndarray):
        return answer.to_numpy(structured=True)
    return answer.row(0, named=True) if isinstance(table, Mapping) else answer.to_dicts()


def _is_pandas(table: object) -> bool:
    return (pandas := sys.modules.get("pandas")) is not None and isinstance(table, pandas.DataFrame)


def _join(columns: list[tuple[object, pl.Series]]) -> pl.DataFrame:
    counts = Counter(str(name) for name, _ in columns)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InvalidRows(
            f"The table repeats {quote_all(repeated)}. Give each column its own name."
        )
    return pl.DataFrame({str(name): series for name, series in columns})


def _from_matrix(rows: Any, names: Sequence[str]) -> pl.DataFrame:
    is_array = isinstance(rows, np.ndarray)
    for number, row in enumerate(rows[:1] if is_array else rows, 1):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) != len(names):
            raise InvalidRows(
                f"Row {number} must be a list of {len(names)} values in this order: "
                f"{quote_all(names, most=50)}. Or make all rows records."
            )
    columns = (
        [[]] * len(names) if not len(rows) else rows.T if is_array else zip(*rows, strict=True)
    )
    return _join(list(zip(names, map(to_series, columns), strict=True)))


def _from_numpy(array: Any) -> pl.Series:
    if isinstance(array, np.ndarray) and array.dtype.kind in "Mm":
        array = array.astype(f"{array.dtype.kind}8[us]")
    return pl.Series(array, nan_to_null=True)


def _from_values(values: list[Any]) -> pl.Series:
    kinds = set(map(type, values))
    if float in kinds and kinds <= {float, int, type(None)}:
        return as_series(values, {float}).fill_nan(None)
    if not kinds <= _PLAIN:
        values = list(map(_plain, values))
        kinds = set(map(type, values))
    if kinds & {list, dict}:
        # The server passes over a nested column, or refuses it if it is needed.
        return pl.Series([None] * len(values), dtype=pl.List(pl.Int8))
    return as_series(values, kinds - {type(None)})


def _plain(value: Any) -> Any:
    """Return a value as JSON would carry it."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.generic):
        # In nanoseconds, a time would become a whole number.
        value = _from_numpy(np.array([value])).item() if value.dtype.kind in "Mm" else value.item()
        return _plain(value)
    if isinstance(value, list | tuple | set | np.ndarray | Mapping):
        return []
    if type(value).__name__ == "NAType" or value != value:
        return None
    if isinstance(value, float | Decimal):
        return (
            int(value)
            if isinstance(value, Decimal) and not value.as_tuple().exponent
            else float(value)
        )
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value.isoformat() if isinstance(value, date) else str(value)
