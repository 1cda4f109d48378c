"""From scores to means or class probabilities, with the operators that exist for doubles."""

from collections.abc import Callable

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from fitserve.onnx_export.graph import Value, join
from fitserve.schemas.params import LinkName
from fitserve.scoring.arrays import Array
from fitserve.scoring.links import Binary, Cumulative, Link, Mean, OneVsRest, Shares, Softmax

_MIDDLE, _DEGREE = 3.75, 20


def expit(eta: Value) -> Value:
    # ONNX Runtime's `Sigmoid` loses the digits of small probabilities.
    return (eta.op("Neg").op("Exp") + 1.0).op("Reciprocal")


def _normal_cdf(eta: Value) -> Value:
    """ONNX Runtime has no `Erf` for doubles.

    The tail is erfc(z) / 2 at z = |eta| / sqrt(2). As a function of t = (z - 3.75) / (z + 3.75),
    (1 + 2z) exp(z^2) erfc(z) is so smooth that one polynomial gives 14 digits for every z.
    """

    def smooth(t: Array) -> Array:
        z = _MIDDLE * (1 + t) / (1 - t)
        return (1 + 2 * z) * erfcx(z)

    *others, highest = Chebyshev.interpolate(smooth, _DEGREE).convert(kind=Polynomial).coef
    z = eta.op("Abs") * 0.5**0.5
    t, total = (z - _MIDDLE) / (z + _MIDDLE), eta.graph.constant(highest)
    for coefficient in reversed(others):
        total = total * t + coefficient
    tail = total * (z * z).op("Neg").op("Exp") / (z * 4.0 + 2.0)
    return (eta > 0.0).choose(1.0 - tail, tail)


def _inverse_cloglog(eta: Value) -> Value:
    """ONNX has no expm1, but 1 - exp(-u) = tanh(u / 2) (1 + exp(-u)) keeps a small u's digits."""
    rate = eta.op("Exp")
    rest = rate.op("Neg").op("Exp")
    return (eta < 0.0).choose((rate * 0.5).op("Tanh") * (rest + 1.0), 1.0 - rest)


_INVERSES: dict[LinkName, Callable[[Value], Value]] = {
    "identity": lambda eta: eta,
    "log": lambda eta: eta.op("Exp"),
    "inverse": lambda eta: eta.op("Reciprocal"),
    "inverse_squared": lambda eta: eta**-0.5,
    "sqrt": lambda eta: eta * eta,
    "logit": expit,
    "probit": _normal_cdf,
    "cloglog": _inverse_cloglog,
}


def apply_link(link: Link, scores: Value) -> Value:
    match link:
        case Mean():
            means = _INVERSES[link.function](scores)
            return means if link.ceiling is None else means.op("Min", float(link.ceiling))
        case Binary():
            positive = _INVERSES[link.function](scores)
            return join([1.0 - positive, positive])
        case Softmax():
            return scores.op("Softmax")
        case Shares():
            return scores + (1.0 - scores.row_sums()) * link.prior
        case OneVsRest():
            if link.function != "logit":
                own = _INVERSES[link.function](scores).clip(1e-15, 1 - 1e-15)
                scores = (own / (1.0 - own)).op("Log")
            if link.normalize == "sum":
                excess = (scores.op("Abs").op("Neg").op("Exp") + 1.0).op("Log")
                scores = scores.op("Min", 0.0) - excess
            return scores.op("Softmax")
        case Cumulative():
            up_to = _INVERSES[link.function](link.thresholds - scores)
            return up_to.op("Pad", [0, 0, 0, 1], 1.0) - up_to.op("Pad", [0, 1, 0, 0])
