"""Fits one member on one sample, by any algorithm and any way of handling many classes."""

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from fitserve.algorithms.contract import Fit, Fold, Run, Sample
from fitserve.algorithms.deriving import derive
from fitserve.errors import FitserveError, quote
from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.schemas.models import Coefficient, OwnedInsight
from fitserve.schemas.params import Params
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target
from fitserve.scoring.columns import Column
from fitserve.scoring.dense import Linear
from fitserve.scoring.links import Binary, OneVsRest
from fitserve.scoring.member import Member

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Fitted:
    member: Member
    fits: list[Fit]
    """One, or one for each class against the rest."""
    sample: Sample

    @property
    def params(self) -> dict[str, Any]:
        return self.fits[0].params

    def as_target(self, column: Column) -> Target:
        return Target(column, [self.member])

    def verify_stored(self, stored: Target, X: Array) -> None:
        self.verify(stored.members[0], X)

    @property
    def warnings(self) -> list[str]:
        if len(self.fits) == 1:
            return self.fits[0].warnings
        owners: dict[str, list[str]] = {}
        for label, fit in zip(self.sample.classes, self.fits, strict=True):
            for warning in fit.warnings:
                owners.setdefault(warning, []).append(quote(label))
        return [f"{', '.join(labels)} against the rest: {text}" for text, labels in owners.items()]

    def insights(self, target: str | None) -> list[OwnedInsight]:
        labels: list[Any] = self.sample.classes if len(self.fits) > 1 else [None]
        found = []
        for label, fit in zip(labels, self.fits, strict=True):
            insight = OwnedInsight(
                **dict(fit.insight), label=label, target=target, params=fit.params
            )
            coefficients: list[Coefficient] = insight.coefficients or []
            for coefficient in coefficients:
                coefficient.target = target
                coefficient.label = coefficient.label if label is None else label
            found.append(insight)
        return found

    def verify(self, member: Member, X: Array) -> None:
        """Fail unless a member, as read back from its file, scores rows as the estimators do."""
        Z = self.member.encode(X)
        expected = np.hstack([fit.estimate(Z) for fit in self.fits])
        error = np.abs(member.score(X) - expected).max()
        # A sum of large terms that cancel is only as exact as the terms are.
        terms = [
            np.abs(Z) @ np.abs(one.weights) for one in member.scorers if isinstance(one, Linear)
        ]
        if (
            not error
            <= _TOLERANCE * max(np.abs(part).max() for part in (expected, *terms)) + 1e-300
        ):
            raise FitserveError(
                f"The artifact differs from its fitted estimator by {error:.3g}, so it was not "
                "published. This is a fault in fitserve: please report it."
            )


def fit_member(algorithm: str, params: Params, sample: Sample, run: Run) -> Fitted:
    module = import_module(f"fitserve.algorithms.{algorithm}")
    whole = sample
    derived, sample = derive(whole, params, run.seed)
    features = module.encode(sample, params, run)
    size = len(sample.classes)
    # An algorithm that has no other way for many classes does one-vs-rest by itself.
    if size > 2 and run.multiclass == "one_vs_rest" and len(ALGORITHMS[algorithm].multiclass) > 1:
        fits = [
            module.fit(sample.against_rest(k), features, params, run.part(k / size, (k + 1) / size))
            for k in range(size)
        ]
        assert isinstance(fits[0].link, Binary)
        link = OneVsRest(fits[0].link.function, run.normalize)
    else:
        fits = [module.fit(sample, features, params, run)]
        link = fits[0].link
    run.report(1.0)
    scorers = [scorer for fit in fits for scorer in fit.scorers]
    member = Member(features, scorers, link, input_means=fits[0].input_means, derived=derived)
    return Fitted(member, fits, whole)


def fit_members_together(
    algorithm: str, params: Params, splits: list[tuple[Sample, Sample]], run: Run
) -> list[Fitted]:
    """Fit the first sample of each pair, stopping all by the second ones."""
    module = import_module(f"fitserve.algorithms.{algorithm}")
    derivations, folds = [], []
    for whole, test in splits:
        derived, train = derive(whole, params, run.seed)
        if derived:
            X = np.hstack([part.apply(test.X) for part in derived])
            test = replace(test, X=X, columns=train.columns)
        derivations.append(derived)
        folds.append(Fold(train, module.encode(train, params, run), test))
    fits = module.fit_together(folds, params, run)
    return [
        Fitted(Member(fold.features, fit.scorers, fit.link, derived=derived), [fit], whole)
        for fold, fit, derived, (whole, _) in zip(folds, fits, derivations, splits, strict=True)
    ]


@dataclass(frozen=True)
class FoldModel:
    """A fit on a fold, which answers for all classes though it may lack some."""

    member: Member | None
    present: Array
    n_classes: int
    constant: float = 1.0
    """The answer where the fold's target never varies, and so there is no member."""

    @classmethod
    def fit(cls, algorithm: str, params: Params, sample: Sample, run: Run) -> "FoldModel":
        n_classes = len(sample.classes)
        present = np.flatnonzero(sample.prior) if n_classes else np.zeros(0, dtype=np.int64)
        if np.ptp(sample.y) == 0:
            return cls(None, present, n_classes, 1.0 if n_classes else sample.y[0])
        if len(present) < n_classes:
            classes = [sample.classes[index] for index in present]
            sample = replace(sample, y=np.searchsorted(present, sample.y), classes=classes)
        return cls(fit_member(algorithm, params, sample, run).member, present, n_classes)

    @property
    def cost(self) -> int:
        return self.member.cost if self.member else 1

    @np.errstate(all="ignore")
    def predict(self, X: Array, offset: Array | None) -> Array:
        answers = (
            self.member.predict(X, offset) if self.member else np.full((len(X), 1), self.constant)
        )
        if len(self.present) == self.n_classes:
            return answers
        probabilities = np.zeros((len(X), self.n_classes))
        probabilities[:, self.present] = answers
        return probabilities
