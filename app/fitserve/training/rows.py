"""Chooses the rows of a dataset that count, and reads them."""

import operator
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
import polars as pl

from fitserve.errors import InvalidRequest, InvalidRows, quote, quote_all
from fitserve.schemas.training import Condition
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Label
from fitserve.scoring.columns import UNSEEN, Category, Column, Date, Number
from fitserve.scoring.spelling import is_gap
from fitserve.tables.reading import read_matrix, read_series
from fitserve.tables.stored import StoredTable
from fitserve.training.columns import label_levels, learn_column, learn_words
from fitserve.training.plan import Plan, order_classes

_MOST_NOTES = 20
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Layout:
    """How each column with a part in the request is read."""

    features: list[Column]
    targets: list[Column]
    classes: list[Label] | None
    offset: Number | None
    exposure: Number | None
    weight: Number | None

    @property
    def inputs(self) -> list[Column]:
        return [*self.features, *filter(None, (self.offset, self.exposure))]


@dataclass
class Rows:
    X: Array
    """The layout's inputs."""
    Y: Array
    """(n_rows, n_targets): numbers or class indices, and NaN where a row has no target."""
    weight: Array
    numbers: Array
    """Each row's index in the dataset."""
    groups: Array | None = None
    group_keys: Array | None = None
    """A number for each row's group, which is the same in any dataset."""
    times: Array | None = None
    warnings: list[str] = field(default_factory=list)


def usable_rows(
    layout: Layout, Y: Array, scales: dict[str, Array], numbers: Array, warnings: list[str]
) -> Array:
    """Return which rows have a target and some weight, and refuse the impossible among those.

    `scales` holds the weight, offset and exposure by column; `numbers` are the rows' indices.
    """
    for place, target in enumerate(layout.targets):
        if gaps := np.count_nonzero(np.isnan(Y[:, place])):
            warnings.append(f"{gaps:,} rows with no value for {quote(target.name)} were left out.")
    is_used: Array = np.logical_not(np.isnan(Y).all(axis=1))

    def require(column: Column, is_valid: Array, need: str) -> None:
        if len(faults := np.flatnonzero(is_used & ~is_valid)):
            raise InvalidRows(
                f"Row {numbers[faults[0]] + 1}, column {quote(column.name)} ({len(faults):,} such "
                f"rows in all): {need}. Correct the rows, or leave them out."
            )

    if layout.weight:
        require(
            layout.weight, scales[layout.weight.name] >= 0, "a weight must be a number from 0 up"
        )
        require(layout.weight, scales[layout.weight.name] < 1e100, "a weight must be below 1e100")
        is_used &= scales[layout.weight.name] > 0
    if layout.offset:
        require(layout.offset, ~np.isnan(scales[layout.offset.name]), "an offset must be a number")
    if layout.exposure:
        exposure = scales[layout.exposure.name]
        is_void = (exposure == 0) & ~np.nan_to_num(Y).any(axis=1)
        require(
            layout.exposure,
            (exposure > 0) | is_void,
            "an exposure must be positive, or 0 where the target is 0",
        )
        if voids := np.count_nonzero(is_used & is_void):
            warnings.append(
                f"{voids:,} rows in which {quote(layout.exposure.name)} is 0 were left out."
            )
        is_used &= ~is_void
    if isinstance(target := layout.targets[0], Category):
        known = quote_all(target.levels)
        require(target, Y[:, 0] != UNSEEN, f"this is not one of the classes, which are {known}")
    if not is_used.any():
        raise InvalidRows("No row has both a target and a weight above 0.")
    return is_used


class DatasetRows:
    """A dataset under a plan: the one to fit on, or a second to validate on."""

    def __init__(self, plan: Plan, table: StoredTable) -> None:
        self._plan = plan
        request, validation = plan.request, plan.request.validation
        names = [*(feature.name for feature in plan.features), *plan.roles.taken]
        names += [condition.column for condition in request.where]
        names += filter(None, (validation.group, validation.time))
        self._types = {name: plan.roles.type_of(name) for name in names}
        target = plan.roles.profiles[request.targets[0]]
        is_plain = target.type != "number" or (target.is_whole and not target.unit)
        if plan.task == "classification" and (target.is_quoted or not is_plain):
            # Labels keep their spelling, though they look like numbers: "1", 1.10 or 5 stars.
            self._types[target.name] = "category"
        self._series = table.suited(self._types)
        self._warnings = list(table.facts.warnings[:_MOST_NOTES])
        is_kept = np.ones(table.facts.rows, dtype=bool)
        for condition in request.where:
            is_kept &= self._meets(condition)
        if not is_kept.any():
            raise InvalidRequest("No row meets every condition of `where`.")
        self._kept = np.flatnonzero(is_kept)

    def learn(self) -> tuple[Layout, Rows]:
        """Learn the layout from the rows that count, and read them."""
        request, is_classification = self._plan.request, self._plan.task == "classification"
        scales = [
            name and self._learn(name)
            for name in (request.offset, request.exposure, request.weight)
        ]
        numbers = [column if isinstance(column, Number) else None for column in scales]
        targets = [self._learn(name, as_levels=is_classification) for name in request.targets]
        self._drop_unusable(Layout([], targets, None, *numbers))
        classes = None
        if is_classification:
            targets[0], classes = self._learn_classes(request.targets[0])
        features: list[Column] = []
        for name in (feature.name for feature in self._plan.features):
            if self._plan.roles.has_words(name):
                features += learn_words(name, self._series[name].gather(self._kept))
            else:
                features.append(self._learn(name))
        layout = Layout(features, targets, classes, *numbers)
        rows = self._rows(layout)
        for column, low, high in zip(
            layout.inputs, np.fmin.reduce(rows.X), np.fmax.reduce(rows.X), strict=True
        ):
            if isinstance(column, Number | Date) and not np.isnan(low):
                column.low, column.high = float(low), float(high)
                if max(-low, high) > 1e100:
                    raise InvalidRows(
                        f"Column {quote(column.name)} runs from {low:g} to {high:g}, past the "
                        "limit of 1e100. Correct those values, or `exclude` the column."
                    )

        validation = request.validation
        if validation.group:
            groups = self._read([column := self._learn(validation.group)])[:, 0]
            rows.group_keys = groups
            if isinstance(column, Category):
                keys = np.array([*(crc32(level.encode()) for level in column.levels), np.nan])
                rows.group_keys = keys[np.nan_to_num(groups, nan=-1).astype(np.int64)]
            # A row with no group is a group of its own.
            rows.groups = np.unique(groups, return_inverse=True, equal_nan=False)[1]
        if validation.time:
            rows.times = self._read([self._learn(validation.time)])[:, 0]
            if (gaps := np.isnan(rows.times)).any():
                raise InvalidRows(
                    f"Row {self._kept[gaps.argmax()] + 1} has no {quote(validation.time)}, which "
                    "`validation.time` needs. Correct it, or leave such rows out with `where`."
                )
        return layout, rows

    def read(self, layout: Layout) -> Rows:
        """Read the rows that count by a layout that another dataset taught."""
        self._drop_unusable(layout)
        return self._rows(layout)

    def _rows(self, layout: Layout) -> Rows:
        weight = self._read([layout.weight])[:, 0] if layout.weight else np.ones(len(self._kept))
        warnings = list(dict.fromkeys(self._warnings))
        return Rows(
            self._read(layout.inputs),
            self._read(layout.targets),
            weight,
            self._kept,
            warnings=warnings,
        )

    def _drop_unusable(self, layout: Layout) -> None:
        columns = filter(None, (layout.offset, layout.exposure, layout.weight))
        scales = {column.name: self._read([column])[:, 0] for column in columns}
        Y = self._read(layout.targets)
        self._kept = self._kept[usable_rows(layout, Y, scales, self._kept, self._warnings)]

    def _learn(self, name: str, *, as_levels: bool = False) -> Column:
        series, profile = self._series[name], self._plan.roles.profiles[name]
        if len(self._kept) < len(series):
            series = series.gather(self._kept)
        if as_levels and profile.type in ("number", "boolean") and series.dtype == pl.String:
            # Among numbers, a marker such as NA is a gap and no class.
            markers = [value for value in series.drop_nulls().unique() if is_gap(value)]
            self._series[name] = self._series[name].replace(markers, None)
            series = series.replace(markers, None)
        return learn_column(
            profile, "category" if as_levels else self._types[name], series, self._warnings
        )

    def _learn_classes(self, name: str) -> tuple[Category, list[Label]]:
        request, column = self._plan.request, self._learn(name, as_levels=True)
        assert isinstance(column, Category)
        labels = label_levels(self._plan.roles.profiles[name], column.levels)
        if len(labels) < 2:
            raise InvalidRows(f"The rows that count all have the class {quote_all(labels)}.")
        levels = order_classes(list(labels), request) if request.classes else list(labels)
        if markers := [level for level in levels if is_gap(level)]:
            self._warnings.append(
                f"{quote_all(markers)} counts as a class of {quote(name)}. If it means a missing "
                "value, leave its rows out with `where`."
            )
        # Labelled rows with no target must not be read as the class NA.
        return Category(name, levels, has_gaps=True), [labels[level] for level in levels]

    def _read(self, columns: list[Column]) -> Array:
        is_whole = len(self._kept) == len(self._series[columns[0].name])
        return read_matrix(self._series, columns, None if is_whole else self._kept)

    def _meets(self, condition: Condition) -> Array:
        name, op = condition.column, condition.op
        self._plan.roles.check_readable(name)
        series = self._series[name]
        column = learn_column(self._plan.roles.profiles[name], self._types[name], series, [])
        values = read_series(series, column)[0]
        wanted = []
        for value in condition.value if isinstance(condition.value, list) else [condition.value]:
            try:
                wanted.append(column.read(value))
            except ValueError as error:
                raise InvalidRequest(
                    f"`where` compares {quote(name)} with {quote(value)}, which is not {error}."
                ) from error
            if isinstance(column, Category) and wanted[-1] == UNSEEN and op in ("==", "=", "!="):
                raise InvalidRequest(
                    f"`where` names {quote(value)}, which is not a level of {quote(name)}: "
                    f"{quote_all(column.levels, most=30)}."
                )
        if op in _COMPARISONS:
            if isinstance(column, Category) or np.isnan(wanted[0]):
                raise InvalidRequest(
                    f"`where` can use `{op}` on numbers and dates only, and not with null."
                )
            return _COMPARISONS[op](values, wanted[0])
        matches = np.isin(values, wanted) | (np.isnan(values) & np.isnan(wanted).any())
        return ~matches if op in ("!=", "not_in") else matches
