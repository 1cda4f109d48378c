"""From the reader's matrix to the numbers that a scorer takes."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace

from fitserve.onnx_export.graph import DOUBLE, INT64, Value, join
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import UNSEEN, Category, Column
from fitserve.scoring.derivation import DAY, Calendar, CalendarName, Derived, Tokens
from fitserve.scoring.features import (
    UNKNOWN_CODE,
    UNKNOWN_SLOT,
    Codes,
    Design,
    Indicators,
    Scaled,
)
from fitserve.scoring.member import Member


def encode(member: Member, X: Value, columns: Sequence[Column]) -> Value:
    if member.derived:
        X = join([_derive(part, X, columns[part.source]) for part in member.derived])
    features = member.features
    return _expand(features, X) if isinstance(features, Design) else _code(features, X)


def _derive(part: Derived, X: Value, column: Column) -> Value:
    source = X.columns([part.source])
    if isinstance(part, Calendar):
        return _split_date(source, part.part)
    if isinstance(part, Tokens):
        assert isinstance(column, Category)
        entries = np.array([UNSEEN, *range(len(column.levels)), np.nan])
        scores = replace(part, source=0).apply(entries[:, None])
        return _look_up(source, [scores]).op("Squeeze", [1])
    return source


def _split_date(seconds: Value, part: CalendarName) -> Value:
    """Follow `Calendar`, on whole numbers, whose quotients never round up to the next one."""

    def quotient(value: Value, divisor: int) -> Value:
        return (value / float(divisor)).op("Floor")

    def remainder(value: Value, divisor: int) -> Value:
        return value - quotient(value, divisor) * float(divisor)

    seconds = seconds.op("Floor")
    if part == "hour":
        return remainder(quotient(seconds, 3600), 24)
    days = quotient(seconds, DAY)
    if part == "weekday":
        return remainder(days + 3.0, 7)
    of_era = remainder(days + 719_468.0, 146_097)
    leaps = quotient(of_era, 1460) - quotient(of_era, 36_524) + quotient(of_era, 146_096)
    year = quotient(of_era - leaps, 365)
    of_year = of_era - (year * 365.0 + quotient(year, 4) - quotient(year, 100))
    month = quotient(of_year * 5.0 + 2.0, 153)
    if part == "month":
        return remainder(month + 2.0, 12)
    return of_year - quotient(month * 153.0 + 2.0, 5) + 1.0


def _look_up(levels: Value, tables: Sequence[Array]) -> Value:
    """Each column's table has an entry for an unseen level, one for each level, then a gap's."""
    sizes = np.array([len(table) for table in tables], dtype=np.float64)
    places = levels.op("IsNaN").choose(sizes - 1, levels + 1.0) + (sizes.cumsum() - sizes)
    return levels.graph.constant(np.concatenate(tables))[places.to(INT64)]


def _code(codes: Codes, X: Value) -> Value:
    order = np.arange(codes.width)
    X = X.columns(order)
    Z = X.op("IsNaN").choose(codes.fills, X)
    if not len(places := np.flatnonzero(np.diff(codes.starts))):
        return Z
    tables = np.split(codes.codes, codes.starts[1:-1])
    levels = _look_up(X.columns(places), [np.append(UNKNOWN_CODE, tables[at]) for at in places])
    order[places] = codes.width + np.arange(len(places))
    return join([Z, levels]).columns(order)


def _expand(design: Design, X: Value) -> Value:
    numbers = {at: one for at, one in enumerate(design.blocks) if isinstance(one, Scaled)}
    categories = {at: one for at, one in enumerate(design.blocks) if isinstance(one, Indicators)}
    marked = [at for at, one in numbers.items() if one.marks_gaps]
    parts = []
    if numbers:
        parts.append(_scale(numbers, X, squash=design.squash))
    if marked:
        parts.append(X.columns(marked).op("IsNaN").to(DOUBLE))
    if categories:
        parts.append(_indicate(categories, X))
    owners = [*numbers, *marked, *(at for at in design.owners if at in categories)]
    Z = join(parts).columns(np.argsort(owners, kind="stable"))
    if design.products:
        Z = _multiply(design, Z)
    if design.ramps:
        sources, low, high = np.transpose(design.ramps)
        Z = join([Z, ((Z.columns(sources) - low) * (1 / (high - low))).clip(0.0, 1.0) - 0.5])
    return Z


def _scale(blocks: dict[int, Scaled], X: Value, *, squash: bool) -> Value:
    fill, centre, scale = np.transpose([(b.fill, b.centre, b.scale) for b in blocks.values()])
    numbers = X.columns(list(blocks))
    scaled = (numbers.op("IsNaN").choose(fill, numbers) - centre) / scale
    if not squash:
        return scaled
    size = scaled.op("Abs").op("Min", 12.0)
    return (size + (size * size + 1.0).op("Sqrt")).op("Log") * scaled.op("Sign")


def _indicate(blocks: dict[int, Indicators], X: Value) -> Value:
    tables = [np.append(UNKNOWN_SLOT, block.slots) for block in blocks.values()]
    widths = [block.width for block in blocks.values()]
    slots = _look_up(X.columns(list(blocks)), tables).columns(np.repeat(range(len(blocks)), widths))
    is_own = slots.equals(np.concatenate([np.arange(width) for width in widths]))
    shares = np.concatenate([block.shares for block in blocks.values()])
    return slots.equals(UNKNOWN_SLOT).choose(shares, is_own.to(DOUBLE))


def _multiply(design: Design, Z: Value) -> Value:
    """Return every term as the product of its factors, the shorter ones padded with ones."""
    padded = Z.op("Pad", [0, 0, 0, 1], 1.0)
    first, *others = zip_longest(*design.terms, fillvalue=len(design.owners))
    terms = padded.columns(first)
    for factors in others:
        terms = terms * padded.columns(factors)
    return terms
