"""Splits each row's score into a base and one contribution for each original feature."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.dense import Linear
from fitserve.scoring.features import Design
from fitserve.scoring.links import Binary, Cumulative, Mean, OneVsRest, Shares
from fitserve.scoring.member import Member
from fitserve.scoring.sampled_shap import sample_shapley, sampling_cost
from fitserve.scoring.tree_shap import quadrature, tree_shap
from fitserve.scoring.trees import Trees

Method = Literal["linear", "tree_shap", "sampled_shapley"]


@dataclass(frozen=True)
class Explanation:
    method: Method
    scale: str
    scores: Array
    contributions: Array
    """(n_rows, n_columns), for the reader's columns. The base is what they leave of the score."""


def method_for(artifact: Artifact, target: int) -> Method:
    own = artifact.targets[target]
    kinds = {type(scorer) for scorer in own.members[0].scorers}
    if own.is_plain and kinds in ({Linear}, {Trees}):
        return "linear" if kinds == {Linear} else "tree_shap"
    return "sampled_shapley"


def explanation_cost(artifact: Artifact) -> int:
    """Roughly, the multiplications that explaining one row takes."""
    total = 0
    for place, target in enumerate(artifact.targets):
        match method_for(artifact, place):
            case "linear":
                total += 10 * target.members[0].cost
            case "tree_shap":
                trees = (
                    scorer for scorer in target.members[0].scorers if isinstance(scorer, Trees)
                )
                total += 400 * sum(len(scorer.feature) for scorer in trees)
            case _:
                total += sampling_cost(artifact, place)
    return total


@np.errstate(all="ignore")
def explain(artifact: Artifact, X: Array, target: int, classes: Array | None) -> Explanation:
    """Explain a target's number, or for each row the class of the given index."""
    method = method_for(artifact, target)
    if method == "sampled_shapley":
        own = np.zeros(len(X), dtype=int) if classes is None else classes
        scores = artifact.predict(X)[np.arange(len(X)), target + own]
        scale = "prediction" if classes is None else "probability"
        return Explanation(method, scale, scores, sample_shapley(artifact, X, target, own))

    member = artifact.targets[target].members[0]
    link, Z, all_scores = member.link, member.encode(X), member.score(X)
    # What is explained is a linear readout of the scores, plus a constant.
    readouts, constant = np.ones_like(all_scores), np.zeros(len(X))
    if classes is not None and not isinstance(link, Binary | Cumulative):
        readouts = (classes[:, None] == np.arange(all_scores.shape[1])).astype(float)
        if isinstance(link, Shares):
            constant = link.prior[classes]
            readouts -= constant[:, None]
    scores = (all_scores * readouts).sum(axis=1) + constant

    contributions = np.zeros(X.shape)
    start = 0
    for scorer in member.scorers:
        own, start = readouts[:, start : start + scorer.width], start + scorer.width
        rows = np.flatnonzero(own.any(axis=1))
        if isinstance(scorer, Trees):
            part = tree_shap(scorer, Z[rows], own[rows])
        else:
            assert isinstance(scorer, Linear)
            part = _linear_shapley(member, Z[rows], own[rows] @ scorer.weights.T)
        if member.derived:
            sources = np.array([source for source, _ in member.describe(artifact.features)])
            np.add.at(contributions, np.ix_(rows, sources), part)
        else:
            contributions[rows, : part.shape[1]] += part

    scale = _scale_of(member)
    if artifact.offset:
        contributions[:, len(artifact.features)] = X[:, len(artifact.features)]
        scores += X[:, len(artifact.features)]
    if artifact.exposure and scale == "log":
        contributions[:, -1] = np.log(X[:, -1])
        scores += contributions[:, -1]
    elif artifact.exposure and scale == "prediction":
        contributions, scores = contributions * X[:, -1:], scores * X[:, -1]
    return Explanation(method, scale, scores, contributions)


def _scale_of(member: Member) -> str:
    link = member.link
    if isinstance(link, Cumulative):
        return "latent"
    if isinstance(link, Mean | Binary | OneVsRest):
        plain = "prediction" if isinstance(link, Mean) else "probability"
        name = {"identity": plain, "logit": "log_odds"}.get(link.function, link.function)
        return f"one_vs_rest_{name}" if isinstance(link, OneVsRest) else name
    return "probability" if isinstance(link, Shares) else "softmax_score"


def _linear_shapley(member: Member, Z: Array, weights: Array) -> Array:
    """Return exact Shapley values, with an absent feature's columns at their training means."""
    design, means = member.features, member.input_means
    assert isinstance(design, Design)
    assert means is not None
    moves, n_plain = Z - means, len(design.owners)
    contributions = np.zeros((len(Z), len(design.blocks)))
    if n_plain:
        owners, starts = design.runs
        parts = weights[:, :n_plain] * moves[:, :n_plain]
        contributions[:, owners] = np.add.reduceat(parts, starts, axis=1)
    for column, factors in enumerate(design.factors[n_plain:], n_plain):
        if len(factors) == 1:
            contributions[:, design.owners[factors[0][0]]] += weights[:, column] * moves[:, column]
            continue
        points, shares = quadrature(len(factors) - 1)
        paths = [means[own] + moves[:, own, None] * points for _, own in factors]
        for place, (first, own) in enumerate(factors):
            rest = np.prod(paths[:place] + paths[place + 1 :], axis=0) @ shares
            contributions[:, design.owners[first]] += weights[:, column] * moves[:, own] * rest
    return contributions
