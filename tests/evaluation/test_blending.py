"""The blend's weights, and the honesty of its figure, on predictions with a known truth."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from sklearn import metrics

from fitserve.algorithms.contract import Sample
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.figures import Weighting
from fitserve.evaluation.labelled import Scored
from fitserve.training.search.blending import Blender
from fitserve.training.search.judge import Judge


def blender(y, predictions, metric, *, costs=None, latencies=None, **options):
    ones, each = np.ones(len(y)), np.ones(len(predictions))
    sample = Sample([], ones[:, None], y, [0, 1] if y.dtype.kind == "i" else [], ones, ones)
    judge = Judge(metric, Scored(y, ones[:, None], Weighting(ones)), None)
    costs, latencies = (each if one is None else np.array(one) for one in (costs, latencies))
    return Blender(judge, sample, predictions, costs, latencies, **options)


def pair(p):
    return np.column_stack([1 - p, p])


@pytest.mark.parametrize("is_single", [False, True])
def test_choosing_among_useless_candidates_does_not_look_like_skill(is_single):
    winners, honest = [], []
    for seed in range(20):
        random = np.random.default_rng(seed)
        y = random.integers(2, size=150)
        guesses = [pair(expit(random.normal(0, 0.3, 150))) for _ in range(40)]

        blend = blender(y, guesses, "log_loss", is_single=is_single).blend()

        winners.append(max(metrics.roc_auc_score(y, one[:, 1]) for one in guesses))
        honest.append(metrics.roc_auc_score(y, blend.honest[:, 1]))
    assert np.mean(winners) > 0.58
    assert np.mean(honest) == approx(0.5, abs=0.03)


@pytest.fixture(scope="module")
def noisy():
    """Independent errors of variances 1, 2 and 100, whose best weights are their reciprocals."""
    random = np.random.default_rng(0)
    y = random.normal(size=20_000)
    return y, [(y + random.normal(0, size, len(y)))[:, None] for size in (1, 2**0.5, 10)]


def test_weights_are_near_the_best_ones(noisy):
    assert blender(*noisy, "rmse").blend().weights == approx([2 / 3, 1 / 3, 0], abs=0.04)


def test_a_member_must_be_worth_its_cost_and_fit_the_bound(noisy):
    costly = blender(*noisy, "rmse", costs=[1, 1e9, 1]).blend()
    slow = blender(*noisy, "rmse", latencies=[50, 5, 5], most_latency=20).blend()

    assert costly.weights.tolist() == [1, 0, 0]
    assert slow.weights[0] == 0


def test_only_probabilities_that_need_it_are_sharpened():
    random = np.random.default_rng(0)
    odds = random.normal(0, 2, 20_000)
    y = (random.random(len(odds)) < expit(odds)).astype(int)

    powers = [blender(y, [pair(expit(odds / by))], "log_loss").blend().sharpness for by in (1, 1.4)]

    assert powers == approx([1, 1.4], abs=0.06)


def test_losses_are_scikit_learns():
    random = np.random.default_rng(0)
    weight, exposure, rate = random.uniform(0.5, 2, (3, 200))
    counts, labels, shares = (
        random.poisson(exposure),
        random.integers(3, size=200),
        random.dirichlet([1] * 3, 200),
    )
    numbers = Scored(counts.astype(float), rate[:, None], Weighting(weight), exposure)
    classes = Scored(labels, shares, Weighting(weight))

    for metric, truth, peer, predicted in (
        ("mse", numbers, metrics.mean_squared_error, rate * exposure),
        ("mae", numbers, metrics.mean_absolute_error, rate * exposure),
        ("deviance", numbers, metrics.mean_poisson_deviance, rate * exposure),
        ("log_loss", classes, metrics.log_loss, shares),
        ("brier", classes, metrics.brier_score_loss, shares),
    ):
        loss = Judge(metric, truth, Distribution("poisson")).loss(truth.predicted)
        assert loss == approx(peer(truth.actual, predicted, sample_weight=weight))
