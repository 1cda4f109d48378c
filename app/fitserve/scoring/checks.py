"""Checks an untrusted artifact for all that the scorers trust.

Each kind of `Part` has one check, which is given what the part is applied to, and calls `check`
on the parts inside it. Floats outside arrays are finite already, since JSON has no others.
"""

import re
from collections.abc import Sequence
from functools import singledispatch
from math import isclose
from typing import Any

import msgspec
import numpy as np

from fitserve.errors import InvalidModelFile, InvalidRows, quote
from fitserve.scoring.archive import MANIFEST, decode
from fitserve.scoring.arrays import Array, Part
from fitserve.scoring.artifact import Artifact, Label, Target
from fitserve.scoring.columns import MOST_WORDS, Category, Column, Date, Number, Word, spans
from fitserve.scoring.conformal import MOST_STRATA, Conformal, Scores, Stratum
from fitserve.scoring.dates import parse_date
from fitserve.scoring.demands import (
    ROUNDING,
    need,
    need_array,
    need_indices,
    need_order,
    need_range,
    refusing,
)
from fitserve.scoring.dense import Kernel, Linear, Network
from fitserve.scoring.derivation import Calendar, Kept, Tokens
from fitserve.scoring.entries import Entries
from fitserve.scoring.explain import method_for
from fitserve.scoring.features import UNKNOWN_CODE, UNKNOWN_SLOT, Codes, Design, Indicators, Scaled
from fitserve.scoring.links import Binary, Cumulative, Mean, OneVsRest, Shares, Softmax
from fitserve.scoring.member import Member, Scorer
from fitserve.scoring.profile import CELLS, EDGES, Profile
from fitserve.scoring.tree_checks import check_trees
from fitserve.scoring.trees import Trees

# Training stays within each of these. Past them, a few bytes could ask for much work.
_MOST_TARGETS = 100
_MOST_DEGREE = 20
_MOST_BACKGROUND_ROWS = 64
_MOST_TEXT_COLUMNS = MOST_WORDS + 2
_MOST_TOKEN_SCORES = 64
_MOST_REFERENCES = 4
_LONGEST_DATE_STYLE = 100
_LARGEST_VALUE = 1e100
_TO_PROBABILITIES = ("logit", "probit", "cloglog", "identity")


def read_artifact(entries: Entries) -> Artifact:
    """Take the artifact out of an untrusted file, and check it."""
    need(MANIFEST in entries.left, "it has no manifest, so it is cut short or is no export")
    with refusing("its manifest is malformed", ValueError, msgspec.DecodeError, RecursionError):
        artifact = decode(entries.take(MANIFEST), Artifact, entries.take_array, InvalidModelFile)
    check(artifact)
    return artifact


@singledispatch
def check(part: Part, *context: Any) -> None:
    raise NotImplementedError(f"{type(part).__name__} has no check.")


check.register(Trees, check_trees)


@check.register
def _artifact(artifact: Artifact) -> None:
    need(artifact.features, "it has no features")
    need(0 < len(artifact.targets) <= _MOST_TARGETS, f"it needs 1 to {_MOST_TARGETS} targets")
    inputs = [*artifact.features, *filter(None, (artifact.offset, artifact.exposure))]
    _check_columns([*inputs, *(target.column for target in artifact.targets)])
    n_classes = len(artifact.classes or ())
    if artifact.classes is not None:
        _check_labels(artifact.classes)
        need(len(artifact.targets) == 1, "a classifier has several targets")
        need(artifact.exposure is None, "a classifier has an exposure")
    need((artifact.threshold is None) != (n_classes == 2), "`threshold` goes with two classes")
    # Costs can put it just above every probability.
    need(0 <= (artifact.threshold or 0) <= 1 + ROUNDING, "`threshold` is not a probability")
    for place, target in enumerate(artifact.targets):
        check(target, artifact.features, n_classes)
        if method_for(artifact, place) == "linear":
            need(target.members[0].input_means is not None, "a linear model has no `input_means`")
    _check_example(artifact)
    need(artifact.background is not None, "it has no `background`")
    _check_background(np.asarray(artifact.background), inputs)
    if artifact.profile:
        check(artifact.profile, len(artifact.signals.layout))


@check.register
def _profile(profile: Profile, n_signals: int) -> None:
    need_array(profile.edges, "edges", n_signals, EDGES, finite=False)
    need_order(profile.edges.T, "edges")
    need_array(profile.owners, "owners", None, dtype="int64")
    need_array(profile.expected, "expected", len(profile.owners), CELLS, dtype="float32")
    need_range(profile.owners, "owners", 0, n_signals)
    references = np.bincount(profile.owners, minlength=n_signals)
    need_range(references, "owners", 1, _MOST_REFERENCES + 1)
    need_range(profile.expected, "expected", 0, 1e12)
    need_range(profile.expected.sum(axis=1), "expected", 0.5, 1e12)


def _check_columns(columns: Sequence[Column]) -> None:
    for name, span in spans(columns).items():
        own = columns[span]
        is_text = all(
            isinstance(one, Word) and (one.name, one.place) == (name, place)
            for place, one in enumerate(own)
        )
        need(is_text or len(own) == 1, f"two columns have the name {quote(name)}")
    for column in columns:
        check(column)


def _check_labels(classes: list[Label]) -> None:
    need(len(set(classes)) == len(classes) >= 2, "`classes` needs two or more distinct labels")
    kinds = set(map(type, classes))
    need(len(kinds) == 1 or kinds == {int, float}, "`classes` mixes labels of several types")
    need(all(map(_fits_json, classes)), "`classes` has a number of over 64 bits")


def _fits_json(value: Label | None) -> bool:
    return not isinstance(value, int) or -(2**63) <= value < 2**64


def _check_example(artifact: Artifact) -> None:
    example, reader = artifact.example, artifact.reader
    need(list(example) == reader.names, "`example` does not have the version's columns")
    need(all(map(_fits_json, example.values())), "`example` has a number of over 64 bits")
    with refusing("`example` cannot be read", InvalidRows):
        reader.from_rows([example])


def _check_background(background: Array, columns: Sequence[Column]) -> None:
    """Its rows reach the scorers without passing the reader."""
    need_array(background, "background", None, len(columns), finite=False)
    need(0 < len(background) <= _MOST_BACKGROUND_ROWS, "`background` has too few or many rows")
    need(not (abs(background) > _LARGEST_VALUE).any(), "`background` holds a huge number")
    for column, values in zip(columns, background.T, strict=True):
        if isinstance(column, Category):
            need_indices(values[~np.isnan(values)], "background", len(column.levels))


@check.register
def _number(column: Number) -> None:
    need(column.decimal in (".", ","), f"{quote(column.name)} has an unknown decimal mark")
    _check_ends(column)


@check.register
def _date(column: Date) -> None:
    fault = f"{quote(column.name)} has an unusable date format"
    need(len(column.style) <= _LONGEST_DATE_STYLE, fault)
    with refusing(fault, re.error):
        parse_date("", column.style)
    _check_ends(column)


def _check_ends(column: Number | Date) -> None:
    low, high = column.low, column.high
    if low is None or high is None:
        is_range = low is high
    else:
        is_range = -_LARGEST_VALUE <= low <= high <= _LARGEST_VALUE
    need(is_range, f"{quote(column.name)} has an impossible range")


@check.register
def _category(column: Category) -> None:
    need(len(set(column.levels)) == len(column.levels), f"{quote(column.name)} repeats a level")


@check.register
def _word(column: Word) -> None:
    need(0 <= column.place < _MOST_TEXT_COLUMNS, f"{quote(column.name)} has a word out of place")


@check.register
def _target(target: Target, columns: list[Column], n_classes: int) -> None:
    column = target.column
    if n_classes:
        fits = isinstance(column, Category) and len(column.levels) == n_classes
    else:
        fits = isinstance(column, Number)
    need(fits, f"the target {quote(column.name)} does not suit the task or the classes")
    need(target.members, "a target has no members")
    need(target.sharpness > 0, "`sharpness` is not positive")
    _check_blend(target.members, columns, n_classes)
    if target.conformal:
        check(target.conformal, columns)


def _check_blend(members: list[Member], columns: list[Column], n_classes: int) -> None:
    for member in members:
        check(member, columns, n_classes)
    total = sum(member.weight for member in members)
    need(
        len(members) < 2 or isclose(total, 1, abs_tol=ROUNDING), "a blend's weights do not sum to 1"
    )


@check.register(Stratum)
def _check_scores(part: Scores) -> None:
    need_array(part.scores, "scores", None)
    need_order(part.scores, "scores")
    need(0 < len(part.scores) <= part.rows < 2**53, "`scores` does not suit its `rows`")


@check.register
def _conformal(conformal: Conformal, columns: list[Column]) -> None:
    _check_scores(conformal)
    need(len(conformal.strata) <= MOST_STRATA, "it has too many `strata`")
    need_order(np.array([one.least for one in conformal.strata]), "strata")
    for stratum in conformal.strata:
        check(stratum)
    low, high = conformal.low, conformal.high
    need(low is None or high is None or low <= high, "the bounds of intervals are reversed")
    _check_blend(conformal.scale, [*columns, Number("")], 0)


@check.register
def _member(member: Member, columns: list[Column], n_classes: int) -> None:
    need(member.weight >= 0, "a member's `weight` is negative")
    for part in member.derived:
        need(0 <= part.source < len(columns), "a derived column has no such `source`")
        check(part, columns)
    features = member.features
    check(features, [column for _, column in member.describe(columns)])
    need(member.scorers, "a member has no scorers")
    for scorer in member.scorers:
        is_tree = isinstance(scorer, Trees)
        need(is_tree == isinstance(features, Codes), "a scorer does not suit its features")
        check(scorer, features if is_tree else features.width)
        if isinstance(scorer, Linear) and isinstance(features, Design):
            # Folded weights and linear explanations would leave them out.
            need(not features.ramps, "a linear scorer has `ramps`")
    check(member.link, sum(map(_count_scores, member.scorers)), n_classes)
    if member.input_means is not None:
        need_array(member.input_means, "input_means", features.width)


def _count_scores(scorer: Scorer) -> int:
    if isinstance(scorer, Network):
        return scorer.layers[-1].width
    return scorer.head.width if isinstance(scorer, Kernel) else scorer.width


@check.register
def _kept(part: Kept, columns: list[Column]) -> None:
    """It has nothing but the `source` that every derived column has."""


@check.register
def _calendar(part: Calendar, columns: list[Column]) -> None:
    need(isinstance(columns[part.source], Date), "a calendar part is not of a date")


@check.register
def _tokens(part: Tokens, columns: list[Column]) -> None:
    most = min(_MOST_TEXT_COLUMNS, len(columns) - part.source)
    need(0 < part.width <= most, "tokens have an impossible `width`")
    need_array(part.keys, "keys", None, finite=False)
    need_order(part.keys, "keys")
    need_array(part.bias, "bias", None)
    need_array(part.values, "values", len(part.keys), len(part.bias))
    need(len(part.keys), "tokens have no keys")
    need(0 < len(part.bias) <= _MOST_TOKEN_SCORES, "tokens have no scores, or too many")
    need(part.floor is None or part.floor > 0, "tokens have a `floor` with no log")


@check.register
def _design(design: Design, columns: list[Column]) -> None:
    need(len(design.blocks) == len(columns), "a design does not have a block for each column")
    for block, column in zip(design.blocks, columns, strict=True):
        is_category = isinstance(column, Category)
        need(isinstance(block, Indicators) == is_category, "a block does not suit its column")
        check(block, column)
    n_plain = len(design.owners)
    degrees = [1] * n_plain
    for head, last in design.products:
        need(0 <= head < len(degrees) and 0 <= last < n_plain, "a product has no such factor")
        need(degrees[head] < _MOST_DEGREE, f"a product's degree is over {_MOST_DEGREE}")
        degrees.append(degrees[head] + 1)
    with refusing("a product lacks the power of one of its factors", KeyError):
        _ = design.factors
    for source, low, high in design.ramps:
        need(0 <= source < n_plain and low < high, "a ramp has no such column, or does not rise")


@check.register
def _scaled(block: Scaled, column: Column) -> None:
    need(block.scale > 0, f"the `scale` of {quote(column.name)} is not positive")


@check.register
def _indicators(block: Indicators, column: Category) -> None:
    need_array(block.shares, "shares", None)
    need_array(block.slots, "slots", len(column.levels) + 1, dtype="int64")
    need_range(block.slots, "slots", UNKNOWN_SLOT, block.width)
    need(block.width <= len(block.slots), f"{quote(column.name)} has more columns than levels")


@check.register
def _codes(codes: Codes, columns: list[Column]) -> None:
    sizes = [len(one.levels) + 1 if isinstance(one, Category) else 0 for one in columns]
    need_array(codes.fills, "fills", len(columns), finite=False)
    need(not np.isinf(codes.fills).any(), "`fills` holds an infinity")
    need_array(codes.starts, "starts", len(columns) + 1, dtype="int64")
    need(np.array_equal(codes.starts, np.cumsum([0, *sizes])), "`starts` does not suit the levels")
    need_array(codes.codes, "codes", sum(sizes), finite=False)
    # A gap among them would be taken for an index into a set.
    need_indices(codes.codes[codes.codes != UNKNOWN_CODE], "codes", max(sizes))


@check.register
def _linear(scorer: Linear, n_inputs: int) -> None:
    need_array(scorer.bias, "bias", None)
    need(scorer.width, "a scorer has no scores")
    need_array(scorer.weights, "weights", n_inputs, scorer.width)


@check.register
def _kernel(scorer: Kernel, n_inputs: int) -> None:
    need(scorer.gamma > 0, "a kernel's `gamma` is not positive")
    need(0 <= scorer.degree <= _MOST_DEGREE, f"a kernel's `degree` is not 0 to {_MOST_DEGREE}")
    need_array(scorer.support, "support", None, n_inputs)
    if scorer.stretch is not None:
        need_array(scorer.stretch, "stretch", n_inputs)
    check(scorer.head, len(scorer.support))


@check.register
def _network(scorer: Network, n_inputs: int) -> None:
    need(scorer.layers, "a network has no layers")
    for layer in scorer.layers:
        check(layer, n_inputs)
        n_inputs = layer.width


def _need_fit(condition: bool, n_scores: int, n_classes: int) -> None:
    need(condition, f"a link does not suit {n_scores:,} scores and {n_classes:,} classes")


@check.register
def _mean(link: Mean, n_scores: int, n_classes: int) -> None:
    _need_fit((n_scores, n_classes) == (1, 0), n_scores, n_classes)


@check.register
def _binary(link: Binary, n_scores: int, n_classes: int) -> None:
    fits = (n_scores, n_classes) == (1, 2) and link.function in _TO_PROBABILITIES
    _need_fit(fits, n_scores, n_classes)


@check.register
def _softmax(link: Softmax | OneVsRest, n_scores: int, n_classes: int) -> None:
    _need_fit(n_scores == n_classes, n_scores, n_classes)


@check.register
def _shares(link: Shares, n_scores: int, n_classes: int) -> None:
    _need_fit(n_scores == n_classes, n_scores, n_classes)
    need_array(link.prior, "prior", n_classes)


@check.register
def _cumulative(link: Cumulative, n_scores: int, n_classes: int) -> None:
    fits = n_scores == 1 and n_classes > 1 and link.function in _TO_PROBABILITIES
    _need_fit(fits, n_scores, n_classes)
    need_array(link.thresholds, "thresholds", n_classes - 1)
    need_order(link.thresholds, "thresholds")
