"""Kernel ridge regression, which is also the mean of a Gaussian process; classes are 0 and 1.

It minimises sum(w (y - f)^2) + alpha |f|^2. Every choice rests on leave-one-out errors, which
the fit gives exactly. With `relevance`, each column is stretched by the size of the fit's slopes
along it, as in a recursive feature machine (Radhakrishnan and others, 2024) with a diagonal matrix.
"""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from scipy import linalg, optimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from fitserve.algorithms.calibration import calibrate
from fitserve.algorithms.contract import Fit, Run, Sample, mean_and_scale
from fitserve.algorithms.encoding import encode_for_distances
from fitserve.schemas.params import KernelRidgeParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.dense import Kernel, Linear
from fitserve.scoring.features import Design
from fitserve.scoring.links import Binary, Link, Mean, Softmax

_TUNING_ROWS = 600
_ALPHAS = np.logspace(-3.5, 2, 12)
# Over the rows' total variance.
_GAMMAS = {"laplace": (0.03, 0.5), "rbf": (0.05, 0.25, 1.0)}
_ROUNDING = 1e-4
_MOST_STRETCHES = 3


@dataclass(frozen=True)
class _Trial:
    loss: float
    kernel: Kernel
    alpha: float


def encode(sample: Sample, params: KernelRidgeParams, run: Run) -> Design:
    return encode_for_distances(sample, squash=True)


def fit(sample: Sample, features: Design, params: KernelRidgeParams, run: Run) -> Fit:
    Z, weight = features.apply(sample.X), sample.relative_weight
    if sample.classes:
        is_own = sample.y[:, None] == np.arange(len(sample.classes))[-sample.n_scores :]
        Y = is_own - sample.prior[-sample.n_scores :]
    else:
        centre, scale = mean_and_scale(sample.y, sample.weight)
        Y = (sample.y[:, None] - centre) / scale
    some = np.random.default_rng(run.seed).permutation(len(Z))[:_TUNING_ROWS]
    best = _tune(Z[some], Y[some], weight[some], params)
    run.report(0.3)

    kernel = replace(best.kernel, support=Z * best.kernel.stretch)
    matrix = kernel.similarities(Z)
    matrix[np.diag_indices(len(Z))] += best.alpha / weight
    factor = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
    weights = linalg.cho_solve((factor, True), Y, check_finite=False)
    link: Link = Mean()
    if sample.classes:
        inverse = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        left_out = Y - weights / np.einsum("ij,ij->j", inverse, inverse)[:, None]
        if sample.n_scores == 1:
            link, (slope, shift, _) = Binary(), calibrate(left_out, is_own, weight)
        else:
            link, (slope, shift) = (
                Softmax(),
                _calibrate_softmax(left_out, is_own, weight, sample.prior),
            )
    else:
        slope, shift = np.array([scale]), np.array([centre])
    kernel = replace(kernel, head=Linear(np.ascontiguousarray(weights * slope), shift))

    def estimate(rows: Array) -> Array:
        squares = kernel.gamma * cdist(rows * kernel.stretch, kernel.support, "sqeuclidean")
        exponents = squares if params.kernel == "rbf" else np.sqrt(squares + _ROUNDING)
        return np.exp(-exponents) @ weights * slope + shift

    return Fit([kernel], link, estimate, {"gamma": kernel.gamma, "alpha": best.alpha})


def _tune(Z: Array, Y: Array, weight: Array, params: KernelRidgeParams) -> _Trial:
    variances, root = Z.var(axis=0), np.sqrt(weight)[:, None]
    total = max(variances.sum(), 1e-6)
    alphas = np.array([params.alpha]) if params.alpha else _ALPHAS

    def attempt(gamma: float, stretch: Array) -> _Trial:
        blank = Linear(np.zeros((0, 0)), np.zeros(0))
        kernel = Kernel(params.kernel, gamma, 0, _ROUNDING, Z * stretch, blank, stretch)
        values, vectors = np.linalg.eigh(root * kernel.similarities(Z) * root.T)
        shrinks, projected = 1 / (values.clip(0)[:, None] + alphas), vectors.T @ (root * Y)
        diagonals = vectors**2 @ shrinks
        solutions = [vectors @ (shrink[:, None] * projected) for shrink in shrinks.T]
        losses = [((one / diagonals[:, at, None]) ** 2).sum() for at, one in enumerate(solutions)]
        at = int(np.argmin(losses))
        kernel.head = Linear(root * solutions[at], np.zeros(Y.shape[1]))
        return _Trial(losses[at], kernel, float(alphas[at]))

    gammas = [params.gamma] if params.gamma else [one / total for one in _GAMMAS[params.kernel]]
    best = min((attempt(one, np.ones(Z.shape[1])) for one in gammas), key=lambda one: one.loss)
    for _ in range(_MOST_STRETCHES * params.relevance):
        slopes = _mean_square_slopes(best.kernel, Z)
        if not slopes @ variances > 0:
            break
        trial = attempt(best.kernel.gamma, np.sqrt(slopes * total / (slopes @ variances)))
        # The stretch was learnt from these rows, so a small gain is no gain.
        if not trial.loss < 0.99 * best.loss:
            break
        best = trial
    return best


def _mean_square_slopes(kernel: Kernel, Z: Array) -> Array:
    """Return, up to a factor, the fit's squared slope along each column, over the support rows."""
    pulls = kernel.similarities(Z)
    if kernel.function == "laplace":
        pulls /= -np.log(pulls.clip(1e-300))
    total = np.zeros(Z.shape[1])
    for weights in kernel.head.weights.T:
        own = pulls * weights
        total += ((own @ kernel.support - own.sum(axis=1)[:, None] * kernel.support) ** 2).sum(
            axis=0
        )
    return total if kernel.stretch is None else total * kernel.stretch**2


def _calibrate_softmax(
    margins: Array, is_own: Array, weight: Array, prior: Array
) -> tuple[Array, Array]:
    """Return one slope, and shifts in proportion to the log prior, for softened labels."""
    softness = 1 / (len(margins) + 2)
    labels = (1 - softness) * is_own + softness * prior

    def loss(theta: Array) -> float:
        scores = theta[0] * margins + theta[1] * np.log(prior)
        return -weight @ (labels * log_softmax(scores, axis=1)).sum(axis=1)

    slope, lean = optimize.minimize(loss, [5.0, 1.0], bounds=[(0, 50), (0, 2)]).x
    return np.array([slope]), lean * np.log(prior)
