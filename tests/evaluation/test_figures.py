"""Every figure against scikit-learn's, and the intervals against simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics

from fitserve.evaluation.bare import bare_report
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.figures import Figures, Weighting
from fitserve.evaluation.regression import regression_report
from fitserve.evaluation.splits import split_rows
from fitserve.schemas.reports import BarePredictions

seeds = st.integers(0, 2**20)


def report(**fields):
    lists = {
        name: value.tolist() for name, value in fields.items() if isinstance(value, np.ndarray)
    }
    return bare_report(BarePredictions(**fields | lists))


def draw_classes(seed, n_classes, rows):
    """Return labels, coarse probabilities that often tie, and weights."""
    random = np.random.default_rng(seed)
    actual = random.permutation(np.resize(np.arange(n_classes), rows))
    votes = random.integers(1, 6, (rows, n_classes)) + 3 * np.eye(n_classes)[
        actual
    ] * random.integers(2, size=(rows, 1))
    return actual, votes / votes.sum(axis=1, keepdims=True), random.uniform(0.1, 3, rows)


@given(seed=seeds, rows=st.integers(2, 60), power=st.sampled_from([0, 1, 1.5, 2, 3]))
def test_regression_figures_equal_scikit_learns(seed, rows, power):
    actual, predicted, weights = np.random.default_rng(seed).lognormal(size=(3, rows))
    family = {0: "gaussian", 1: "poisson", 2: "gamma", 3: "inverse_gaussian"}.get(power, "tweedie")

    found = regression_report(
        actual, predicted, Figures(Weighting(weights)), distribution=Distribution(family, power)
    )

    peers = {
        "rmse": metrics.root_mean_squared_error,
        "mse": metrics.mean_squared_error,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
        "deviance": lambda *pair, **more: metrics.mean_tweedie_deviance(*pair, power=power, **more),
    }
    naive = np.full(rows, np.average(actual, weights=weights))
    for figures, guess in ((found.headline(), predicted), (found.baseline, naive)):
        assert figures == approx(
            {name: peer(actual, guess, sample_weight=weights) for name, peer in peers.items()}
        )


@given(seed=seeds, n_classes=st.integers(2, 5), rows=st.integers(10, 60))
def test_classification_figures_equal_scikit_learns(seed, n_classes, rows):
    actual, probabilities, weights = draw_classes(seed, n_classes, rows)

    found = report(
        actual=actual, probabilities=probabilities, classes=list(range(n_classes)), weights=weights
    )

    w = {"sample_weight": weights}
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    labels = (scores >= 0.5).astype(int) if n_classes == 2 else scores.argmax(axis=1)
    assert found.log_loss == approx(metrics.log_loss(actual, probabilities, **w))
    assert found.auc == approx(metrics.roc_auc_score(actual, scores, multi_class="ovr", **w))
    assert found.brier == approx(metrics.brier_score_loss(actual, scores, **w))
    assert found.accuracy == approx(metrics.accuracy_score(actual, labels, **w))
    assert found.macro_f1 == approx(metrics.f1_score(actual, labels, average="macro", **w))
    assert np.array(found.confusion_matrix.counts) == approx(
        metrics.confusion_matrix(actual, labels, **w)
    )
    by_class = np.array(
        [[one.precision, one.recall, one.f1, one.support] for one in found.per_class], float
    )
    expected = metrics.precision_recall_fscore_support(actual, labels, zero_division=np.nan, **w)
    assert approx(np.array(expected), nan_ok=True) == by_class.T
    if n_classes == 2:
        fpr, tpr, thresholds = metrics.roc_curve(actual, scores, drop_intermediate=False, **w)
        assert (found.roc.fpr, found.roc.tpr) == (approx(fpr), approx(tpr))
        assert found.roc.thresholds[1:] == approx(thresholds[1:])
        assert found.normalized_gini == approx(2 * found.auc - 1)


@given(seed=seeds, price=st.floats(0.05, 20))
def test_the_threshold_for_costs_is_the_cheapest(seed, price):
    actual, probabilities, weights = draw_classes(seed, 2, 40)
    scores = probabilities[:, 1]
    costs = {"false_positive": 1, "false_negative": price}

    found = report(
        actual=actual, probabilities=scores, classes=[0, 1], weights=weights, costs=costs
    )

    def cost(threshold):
        return weights @ np.where(actual, price * (scores < threshold), scores >= threshold)

    assert found.cost == approx(cost(found.threshold))
    assert found.cost == approx(min(map(cost, [*scores, 2])))
    along = np.array(found.roc.false_positives) + price * np.array(found.roc.false_negatives)
    assert along == approx([cost(threshold) for threshold in found.roc.thresholds])


def test_log_loss_clips_a_certain_mistake():
    found = report(actual=["a", "b"], probabilities=[[0.0, 1.0], [0.0, 1.0]], classes=["a", "b"])

    assert found.log_loss == approx(-np.log(1e-15) / 2)


def test_a_frequency_weight_counts_as_repeated_rows():
    actual, probabilities, _ = draw_classes(0, 3, 30)
    counts = np.arange(30) % 4
    rows = np.repeat(np.arange(30), counts)

    weighted = report(actual=actual, probabilities=probabilities, classes=[0, 1, 2], weights=counts)

    repeated = report(actual=actual[rows], probabilities=probabilities[rows], classes=[0, 1, 2])
    for name, interval in repeated.confidence.items():
        assert weighted.confidence[name] == approx(interval)


@pytest.mark.parametrize("is_class", [False, True])
def test_the_intervals_cover_the_truth_95_times_in_100(is_class):
    random = np.random.default_rng(0)

    def draw(rows):
        signal = random.normal(size=rows)
        if not is_class:
            return report(actual=signal + random.normal(size=rows), predicted=signal)
        chance = 1 / (1 + np.exp(-2 * signal))
        return report(
            actual=random.random(rows) < chance, probabilities=chance, classes=[False, True]
        )

    truth, trials = draw(200_000).headline(), [draw(200).confidence for _ in range(500)]

    for name, value in truth.items():
        assert (
            0.92 <= np.mean([trial[name][0] <= value <= trial[name][1] for trial in trials]) <= 0.98
        ), name


@settings(max_examples=50)
@given(seed=seeds, rows=st.integers(30, 200), fraction=st.sampled_from([None, 0.2, 0.5]))
def test_splits_keep_their_promises(seed, rows, fraction):
    labels, groups, times = np.random.default_rng(seed).integers([[3], [12], [20]], size=(3, rows))
    how = {"folds": 4, "fraction": fraction, "seed": seed}

    by_label = split_rows(rows, labels=labels, **how)
    by_group = split_rows(rows, groups=groups, **how)
    by_time = split_rows(rows, times=times, **how)

    for train, test in by_label:
        assert sorted([*train, *test]) == list(range(rows))
        assert np.bincount(labels[test], minlength=3) == approx(
            np.bincount(labels) * (fraction or 0.25), abs=1
        )
    assert all(not set(groups[train]) & set(groups[test]) for train, test in by_group)
    assert all(times[train].max() < times[test].min() for train, test in by_time)
    assert len(by_label) == len(by_group) == (1 if fraction else 4)
    assert by_time
