"""Parts that a fit seldom gives, and the check that every export passes through."""

from typing import get_args

import numpy as np
import onnx
import polars as pl
import pytest

from fitserve.errors import InvalidRequest
from fitserve.onnx_export import graph, model, to_onnx, trees
from fitserve.schemas.params import LinkName
from fitserve.scoring.artifact import Artifact, Target
from fitserve.scoring.columns import Category, Date, Number
from fitserve.scoring.dates import EARLIEST, LATEST
from fitserve.scoring.dense import Linear
from fitserve.scoring.derivation import Calendar, CalendarName
from fitserve.scoring.features import Codes, Design, Scaled
from fitserve.scoring.links import Binary, Cumulative, Mean, OneVsRest, Softmax
from fitserve.scoring.member import Member
from fitserve.scoring.trees import LEAF, Trees
from tests.support.exports import Exported

X = Number("x", low=-3.0, high=3.0)
SCORES = np.linspace(-35, 35, 1400)


def line(link, slopes=(1.0,), centre=0.0, scale=1.0, **fields):
    scorer = Linear(np.array([slopes]), np.zeros(len(slopes)))
    return Member(Design([Scaled(0.5, centre, scale, False)]), [scorer], link, **fields)


def stump():
    """Answers 1 up to 0.1, which float32 cannot hold, and 2 above it."""
    scorer = Trees(
        roots=np.int32([0]),
        feature=np.int32([0, LEAF, LEAF]),
        threshold=np.array([0.1, 0, 0]),
        left=np.int32([1, 0, 0]),
        gap_goes_left=np.ones(3, dtype=bool),
        cover=np.float32([2, 1, 1]),
        splits_by_set=np.array([False]),
        sets=np.uint8([]),
        entry_starts=np.int32([0, 0, 1, 2]),
        entry_scores=np.int32([0, 0]),
        entry_values=np.array([1.0, 2.0]),
        bias=np.zeros(1),
    )
    return Member(Codes(np.array([np.nan]), np.int64([0, 0]), np.zeros(0)), [scorer], Mean())


def make(*members, classes=None, column=X, **fields):
    target = Target(Category("y", []) if classes else Number("y"), list(members), **fields)
    return Artifact([column], [target], classes, example={"x": None})


def run(artifact, values):
    content = to_onnx(artifact, name="made")
    onnx.checker.check_model(content, full_check=True)
    return list(Exported(content).run(pl.DataFrame({"x": values})).values())


def compare(artifact, values, **tolerance):
    expected = artifact.predict(values[:, None].copy())
    found = run(artifact, values)[-1].reshape(expected.shape)
    np.testing.assert_allclose(found, expected, **tolerance)


@pytest.mark.parametrize("function", get_args(LinkName))
def test_every_link_keeps_its_digits_far_into_the_tails(function):
    compare(make(line(Mean(function))), abs(SCORES) if "sq" in function else SCORES, rtol=1e-12)


@pytest.mark.parametrize(
    "member",
    [
        line(OneVsRest("logit", "sum"), (1.0, 30.0, 0.5)),
        line(OneVsRest("probit", "softmax"), (1.0, 0.9, -1.0)),
        line(OneVsRest("cloglog", "sum"), (1.0, 0.9, -1.0)),
        line(Cumulative("probit", np.array([-1.0, 2.0]))),
        line(Softmax(), (30.0, 0.0, -30.0)),
    ],
)
def test_links_of_many_classes_hold_at_extreme_scores(member):
    compare(make(member, classes=["a", "b", "c"]), SCORES, rtol=0, atol=1e-11)


def test_blends_are_weighted_sharpened_and_floored():
    odds = line(Binary(), weight=0.3), line(Binary("cloglog"), weight=0.7)
    means = line(Mean("log", ceiling=9.0), weight=0.1), line(Mean(), weight=0.9)

    compare(make(*odds, classes=[0, 1], sharpness=1.3), SCORES, atol=1e-12)
    compare(make(*means, floor=-2.0), SCORES, rtol=1e-12)


def test_a_centre_and_a_scale_that_float32_would_lose_are_applied():
    compare(make(line(Mean(), centre=1e-60)), SCORES * 1e-60, rtol=1e-12)
    compare(make(line(Mean(), scale=1 + 1e-8)), SCORES, rtol=1e-14)


@pytest.mark.parametrize("part", get_args(CalendarName))
def test_the_calendar_holds_in_every_century_and_just_before_midnight(part):
    midnights = np.arange(EARLIEST + 86_400, LATEST, 86_400 * 97, dtype=float)
    artifact = make(line(Mean(), derived=[Calendar(0, part)]), column=Date("x"))

    compare(artifact, np.r_[midnights, np.nextafter(midnights, -np.inf), np.nan], rtol=0)


def test_a_threshold_is_compared_in_float64():
    assert run(make(stump()), [0.1, np.nextafter(0.1, 1), None])[0].tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("classes", "labels"),
    [([0.5, 2], [0.5, 2.0]), ([1, "a"], ["1", "a"]), ([1, 10**30], ["1", str(10**30)])],
)
def test_labels_that_no_one_type_holds_are_spelt(classes, labels):
    assert run(make(line(Binary()), classes=classes), [-1.0, 1.0])[0].tolist() == labels


def test_a_graph_that_is_slightly_off_is_refused(monkeypatch):
    monkeypatch.setattr(model, "apply_link", lambda link, scores: scores * (1 + 3e-8))

    with pytest.raises(InvalidRequest, match=r"by up to 3e-08 .*`format=fitserve`"):
        to_onnx(make(line(Mean())), name="wrong")


def test_a_graph_that_is_wrong_only_at_a_threshold_is_refused(monkeypatch):
    less_than = 1
    monkeypatch.setattr(trees, "_AT_MOST", less_than)

    with pytest.raises(InvalidRequest, match="differ"):
        to_onnx(make(stump()), name="wrong")


def test_a_graph_with_wrong_labels_is_refused(monkeypatch):
    monkeypatch.setattr(model, "_choose_classes", lambda p, _: p.op("ArgMin", axis=1, keepdims=0))

    with pytest.raises(InvalidRequest, match="another label"):
        to_onnx(make(line(Binary()), classes=["a", "b"]), name="wrong")


def test_a_model_past_the_size_of_a_file_is_refused(monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES", 50)

    with pytest.raises(InvalidRequest, match=r"2 GB.*`format=fitserve`"):
        to_onnx(make(stump()), name="large")
