"""Log-likelihoods of the families, and estimates of the shapes that two of them have."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from fitserve.algorithms.contract import Sample
from fitserve.evaluation.deviance import Distribution
from fitserve.scoring.arrays import Array

_MOST_TWEEDIE_ROWS = 5000
POWERS = (1.02, 1.98)
THETAS = (1e-3, 1e6)


def log_likelihood(
    distribution: Distribution, sample: Sample, mu: Array, dispersion: float
) -> float:
    """Return the log-likelihood, where a row of precision m has the dispersion `dispersion / m`.

    For counts that makes m the exposure, and m * y the count.
    """
    y, m, shape = sample.y, sample.weight / sample.counts, distribution.shape
    phi = dispersion / m
    match distribution.family:
        case "binomial":
            rows = m * (special.xlogy(y, mu) + special.xlogy(1 - y, 1 - mu))
            if not sample.classes:
                rows -= special.betaln(m * y + 1, m - m * y + 1) + np.log(m + 1)
        case "poisson":
            rows = special.xlogy(m * y, m * mu) - m * mu - special.gammaln(m * y + 1)
        case "negative_binomial":
            size = m * shape
            rows = special.xlogy(m * y, mu / (mu + shape)) - size * np.log1p(mu / shape)
            rows -= special.betaln(size, m * y + 1) + np.log(size + m * y)
        case "gamma":
            rows = (np.log(y / (mu * phi)) - y / mu) / phi - np.log(y) - special.gammaln(1 / phi)
        case "tweedie":
            rows = _tweedie(y, mu, phi, shape)
        case _:
            spread = 2 * np.pi * phi * distribution.variance(y)
            rows = -(distribution.deviance(y, mu) / phi + np.log(spread)) / 2
    return float(sample.counts @ rows)


def estimate_shape(distribution: Distribution, sample: Sample, mu: Array) -> float:
    """Return the likeliest Tweedie power, or negative binomial theta, at these means."""
    if distribution.family == "negative_binomial":
        found = optimize.minimize_scalar(
            lambda x: -log_likelihood(Distribution("negative_binomial", np.exp(x)), sample, mu, 1),
            bounds=np.log(THETAS),
            options={"xatol": 1e-8},
        )
        return float(np.exp(found.x))

    # The density of a positive value is a costly series, so some of them stand for the rest.
    positive = np.flatnonzero(sample.y > 0)
    step = len(positive) // _MOST_TWEEDIE_ROWS + 1
    rows = np.concatenate([positive[::step], np.flatnonzero(sample.y == 0)])
    part, unit = sample.take(rows), np.average(sample.y, weights=sample.weight)
    times = np.where(part.y > 0, len(positive) / len(positive[::step]), 1.0)
    part = replace(part, y=part.y / unit, weight=part.weight * times, counts=part.counts * times)
    means = mu[rows] / unit
    first = part.weight @ distribution.deviance(part.y, means) / part.counts.sum()

    def loss(x: Array) -> float:
        fit = log_likelihood(Distribution("tweedie", x[0]), part, means, first * np.exp(x[1]))
        return -fit / part.counts.sum() if np.isfinite(fit) else 1e10

    found = optimize.minimize(
        loss, [distribution.shape, 0.0], method="L-BFGS-B", bounds=[POWERS, (-10, 10)]
    )
    return float(found.x[0])


@np.errstate(all="ignore")
def _tweedie(y: Array, mu: Array, phi: Array, power: float) -> Array:
    """The compound Poisson-gamma density, whose series is Wright's generalised Bessel function."""
    rows = (y * mu ** (1 - power) / (1 - power) - mu ** (2 - power) / (2 - power)) / phi
    positive = y > 0
    y, phi, shape = y[positive], phi[positive], (2 - power) / (power - 1)
    argument = (y / ((power - 1) * phi)) ** shape / ((2 - power) * phi)
    rows[positive] += special.log_wright_bessel(shape, 0, argument) - np.log(y)
    return rows
