"""One linear model to be fitted: its rows, its matrix and its loss."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fitserve.algorithms.contract import Run, Sample
from fitserve.algorithms.regression.cumulative import CumulativeObjective
from fitserve.algorithms.regression.matrices import (
    Matrix,
    design_matrix,
    gram,
    independent_columns,
)
from fitserve.algorithms.regression.objectives import GlmObjective, Objective, SoftmaxObjective
from fitserve.errors import FitFailed
from fitserve.evaluation.deviance import Distribution
from fitserve.schemas.params import LINKS, GlmParams, LinkName, OrdinalParams, PenalisedParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.features import Design
from fitserve.scoring.links import Binary, Cumulative, Link, Mean, Softmax

_MOST_UNPENALISED = 6000
_L1_RATIOS = {"none": 0.0, "ridge": 0.0, "lasso": 1.0, "elastic_net": 0.5}


def as_glm(params: PenalisedParams) -> GlmParams:
    """Return any linear family's parameters as a GLM's, with the defaults filled in."""
    family = params.distribution or "binomial"
    glm = GlmParams().model_copy(update=dict(params) | {"family": family})
    glm.link = glm.link or LINKS[family][0]
    glm.l1_ratio = _L1_RATIOS[glm.penalty] if glm.l1_ratio is None else glm.l1_ratio
    if glm.alpha is None:
        glm.alpha = 0.0 if glm.penalty == "none" else "cv"
    return glm


@dataclass(frozen=True)
class Problem:
    sample: Sample
    X: Matrix
    kept: Array
    """The columns of the whole design matrix that X holds."""
    means: Array
    """The weighted mean of each column of the whole design matrix."""
    intercept: bool
    distribution: Distribution
    link: LinkName
    is_ordinal: bool
    has_baseline: bool

    @classmethod
    def pose(cls, sample: Sample, design: Design, params: PenalisedParams, run: Run) -> "Problem":
        """Build the matrix. Without a penalty, aliased columns are left out of it."""
        glm = as_glm(params)
        assert glm.link is not None
        X = design_matrix(design, sample.X, intercept=glm.intercept)
        problem = cls(
            sample,
            X,
            np.arange(X.shape[1]),
            X.T @ sample.weight / sample.weight.sum(),
            glm.intercept,
            Distribution(glm.family, glm.power or glm.theta or Distribution.shape),
            glm.link,
            is_ordinal=isinstance(params, OrdinalParams),
            # Without a penalty, a softmax has one score too many to be determined.
            has_baseline=run.multiclass == "baseline" or glm.alpha == 0,
        )
        if glm.alpha != 0:
            return problem
        size = X.shape[1] * (1 if problem.is_ordinal else max(1, len(sample.classes) - 1))
        if size > _MOST_UNPENALISED:
            raise FitFailed(
                f"The model has {size:,} coefficients, and a fit with no penalty takes up to "
                f"{_MOST_UNPENALISED:,}. Set `penalty` to `ridge` or `lasso`."
            )
        whole = problem.objective
        product = whole.plain_gram if isinstance(whole, GlmObjective) else gram(X, sample.weight)
        kept = independent_columns(product)
        if not len(kept):
            raise FitFailed("Every feature is 0 in every row, and there is no intercept.")
        return problem if len(kept) == X.shape[1] else replace(problem, X=X[:, kept], kept=kept)

    @property
    def is_multinomial(self) -> bool:
        return len(self.sample.classes) > 2 and not self.is_ordinal

    @cached_property
    def objective(self) -> Objective:
        y, weight, offset = self.sample.y, self.sample.weight, self.sample.offset
        n_classes = len(self.sample.classes)
        if self.is_ordinal:
            return CumulativeObjective(self.X, y, weight, offset, n_classes, self.link)
        if self.is_multinomial:
            return SoftmaxObjective(
                self.X, y, weight, n_classes, baseline=self.has_baseline, intercept=self.intercept
            )
        return GlmObjective(
            self.X,
            y,
            weight,
            offset,
            self.distribution,
            self.link,
            intercept=self.intercept,
        )

    def take(self, rows: Array) -> "Problem":
        # The raw rows are in the matrix already, and would be copied for nothing.
        sample = replace(self.sample, X=self.sample.X[:, :0]).take(rows)
        return replace(self, sample=sample, X=self.X[rows])

    def unpack(self, theta: Array) -> tuple[Array, Link]:
        """Return the (n_kept, n_scores) coefficients, and the link."""
        if self.is_ordinal:
            n_cuts = len(self.sample.classes) - 1
            return np.append(0, theta[n_cuts:])[:, None], Cumulative(self.link, theta[:n_cuts])
        if isinstance(self.objective, SoftmaxObjective):
            return self.objective.weights(theta), Softmax()
        return theta[:, None], Binary(self.link) if self.sample.classes else Mean(self.link)
