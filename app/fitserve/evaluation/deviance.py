"""Unit deviances of the exponential families."""

from dataclasses import dataclass

import numpy as np

from fitserve.schemas.params import Family
from fitserve.scoring.arrays import Array

_POWERS = {"gaussian": 0.0, "poisson": 1.0, "gamma": 2.0, "inverse_gaussian": 3.0}


@dataclass(frozen=True)
class Distribution:
    family: Family
    shape: float = 1.5
    """Tweedie's power, or the negative binomial's theta."""

    @classmethod
    def of(cls, params: dict[str, object]) -> "Distribution | None":
        """Return the distribution that a version's resolved parameters name, if they do."""
        shape = params.get("power") or params.get("theta") or cls.shape
        return cls(params["family"], shape) if params.get("family") else None  # type: ignore[arg-type]

    def variance(self, mu: Array) -> Array:
        if self.family == "binomial":
            return mu * (1 - mu)
        if self.family == "negative_binomial":
            return mu + mu**2 / self.shape
        return mu ** _POWERS.get(self.family, self.shape)

    def deviance(self, y: Array, mu: Array) -> Array:
        """Return each row's deviance: NaN where `y` or `mu` is outside the family's range."""
        if self.family == "gaussian":
            return (y - mu) ** 2
        with np.errstate(all="ignore"):
            return 2 * self._half_deviance(y, np.where(mu > 0, mu, np.nan))

    def _half_deviance(self, y: Array, mu: Array) -> Array:
        match self.family:
            case "binomial":
                return _log_ratio(y, mu) + _log_ratio(1 - y, 1 - mu)
            case "poisson":
                return _log_ratio(y, mu) - y + mu
            case "negative_binomial":
                return _log_ratio(y, mu) - (y + self.shape) * np.log1p((y - mu) / (mu + self.shape))
            case "gamma":
                return np.log(mu / y) + y / mu - 1
            case "inverse_gaussian":
                return (y - mu) ** 2 / (2 * y * mu**2)
            case _:
                a, b = 1 - self.shape, 2 - self.shape
                return y**b / (a * b) + mu**a * (mu / b - y / a)


def _log_ratio(y: Array, mu: Array) -> Array:
    """Return y * log(y / mu), which is 0 where y is."""
    return y * np.log((y + (y == 0)) / mu)
