"""Support vector machines: one for each class against the rest, calibrated on held-out rows."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from fitserve.algorithms.calibration import calibrate
from fitserve.algorithms.contract import Fit, Run, Sample, mean_and_scale
from fitserve.algorithms.encoding import encode_for_distances
from fitserve.algorithms.machines import fit_machines
from fitserve.algorithms.tuning import inner_splits
from fitserve.evaluation.splits import Split
from fitserve.schemas.params import SvmParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import Design
from fitserve.scoring.links import Binary, Link, Mean, OneVsRest

_RARE = 0.15
_TUNING_ROWS = 3000
_CALIBRATION_ROWS = 100_000
# The search steps by factors of 4 from C = 1 and the usual gamma, within these bounds.
_C_STEPS, _GAMMA_STEPS = range(-3, 4), range(-3, 4)
_Steps = tuple[int, int]


def encode(sample: Sample, params: SvmParams, run: Run) -> Design:
    return encode_for_distances(sample, squash=params.kernel != "linear")


def fit(sample: Sample, features: Design, params: SvmParams, run: Run) -> Fit:
    Z = features.apply(sample.X)
    weight = sample.relative_weight
    centre, scale = 0.0, 1.0
    if sample.classes:
        positives = np.arange(len(sample.classes))[-sample.n_scores :]
        Y = sample.y[:, None] == positives
    else:
        centre, scale = mean_and_scale(sample.y, sample.weight)
        Y = (sample.y[:, None] - centre) / scale
    # Against a rare class, a plain hinge hardly ranks the rows. Calibration undoes the balance.
    is_lopsided = len(sample.classes) == 2 and sample.prior.min() < _RARE
    stress = weight / (2 * sample.prior[sample.y]) if is_lopsided else weight
    usual_gamma = 1 / max(Z[:: len(Z) // _CALIBRATION_ROWS + 1].var(axis=0).sum(), 1e-6)

    def settings(steps: _Steps) -> SvmParams:
        gamma = params.gamma or usual_gamma * 4.0 ** steps[1]
        chosen = {
            "C": params.C or 4.0 ** steps[0],
            "gamma": None if params.kernel == "linear" else gamma,
        }
        return params.model_copy(update=chosen)

    def held_out(splits: list[Split], chosen: SvmParams) -> tuple[Array, Array]:
        """Return rows, and their margins from machines that never saw them."""
        margins = [
            fit_machines(Z[train], Y[train], stress[train], chosen, run).scorer.score(Z[test])
            for train, test in splits
        ]
        return np.concatenate([test for _, test in splits]), np.concatenate(margins)

    folds = 3 if len(sample) < 1000 or is_lopsided else 1
    trials = inner_splits(sample, run.seed, folds=folds, fraction=1 / 3, most_rows=_TUNING_ROWS)

    @cache
    def trial(steps: _Steps) -> tuple[Array, Array]:
        return held_out(trials, settings(steps).model_copy(update={"landmarks": None}))

    def loss(steps: _Steps) -> float:
        rows, margins = trial(steps)
        if sample.classes:
            return calibrate(margins, Y[rows], weight[rows])[2]
        return weight[rows] @ (margins - Y[rows])[:, 0] ** 2

    moves = [(1, 0), (-1, 0)] * (params.C is None)
    moves += [(0, 1), (0, -1)] * (params.gamma is None and params.kernel != "linear")
    steps = _climb(loss, moves) if trials and moves else (0, 0)
    chosen = settings(steps)
    run.report(0.3)

    machines = fit_machines(Z, Y, stress, chosen, run.part(0.3, 0.7))
    link: Link = Mean()
    slope, shift = np.array([scale]), np.array([centre])
    if sample.classes:
        link = Binary() if len(sample.classes) == 2 else OneVsRest("logit", run.normalize)
        if not trials:
            rows, margins = np.arange(len(Z)), machines.scorer.score(Z)
        elif len(sample) < 1000 and not params.landmarks:
            rows, margins = trial(steps)
        else:
            splits = inner_splits(
                sample, run.seed, folds=3 if len(sample) < 5000 else 1, most_rows=_CALIBRATION_ROWS
            )
            rows, margins = held_out(splits or trials, chosen)
        slope, shift, _ = calibrate(margins, Y[rows], weight[rows])
        if isinstance(link, OneVsRest) and link.normalize == "softmax":
            cooling = _temper(margins * slope + shift, Y[rows], weight[rows])
            slope, shift = slope * cooling, shift * cooling
    resolved = chosen.model_dump(include={"C", "gamma"})
    resolved["degree"] = chosen.degree if chosen.kernel == "poly" else None
    resolved["epsilon"] = None if sample.classes else chosen.epsilon
    return Fit(
        [machines.rescaled(slope, shift)],
        link,
        lambda rows: machines.margins(rows) * slope + shift,
        resolved,
        machines.warnings,
        input_means=weight @ Z / len(Z) if chosen.kernel == "linear" else None,
    )


def _climb(loss: Callable[[_Steps], float], moves: list[_Steps]) -> _Steps:
    """Follow each move for as long as it gains at least 0.5%, until none does."""
    loss = cache(loss)
    best, start = (0, 0), None
    while best != start:
        start = best
        for move in moves:
            while True:
                steps = best[0] + move[0], best[1] + move[1]
                is_allowed = steps[0] in _C_STEPS and steps[1] in _GAMMA_STEPS
                if not is_allowed or not loss(steps) < 0.995 * loss(best):
                    break
                best = steps
    return best


def _temper(log_odds: Array, Y: Array, weight: Array) -> float:
    """Return the factor that calibrates the softmax of log-odds, which alone is too sure.

    A class that beats the rest also lowers the others' odds, so its lead counts up to twice.
    """

    def loss(factor: float) -> float:
        return -weight @ log_softmax(factor * log_odds, axis=1)[Y]

    return minimize_scalar(loss, bounds=(0.5, 1), options={"xatol": 0.01}).x
