"""Permutation importance on held-out rows."""

import numpy as np

from fitserve.evaluation.classification import CLIP
from fitserve.evaluation.figures import finite
from fitserve.schemas.reports import Importance
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import spans
from fitserve.training.validation import HeldOut

# In multiplications. It decides how many rows are shuffled, between the two bounds below.
_BUDGET = 5e9
_FEWEST_ROWS, _MOST_ROWS = 50, 5000


@np.errstate(all="ignore")
def permutation_importance(held_out: HeldOut, seed: int, effort: float = 1) -> list[Importance]:
    """Return the features, the most important first."""
    sample, random = held_out.sample, np.random.default_rng(seed)
    cost = max(model.cost for model, _ in held_out.parts)
    cost += 100 * sample.n_scores
    size = int(np.clip(effort * _BUDGET / (cost * len(sample.columns)), _FEWEST_ROWS, _MOST_ROWS))
    features = spans(sample.columns)
    rises, weights, drawn = [], [], []
    for model, run in held_out.parts:
        # A small fold's rows come up several times, each time with other values.
        count = min(
            max(1, size * (run.stop - run.start) // held_out.parts[-1][1].stop),
            5 * (run.stop - run.start),
        )
        rows = np.resize(run.start + random.permutation(run.stop - run.start), count)
        part, donors = sample.take(rows), random.integers(len(sample), size=count)
        plain = _losses(model.predict(part.X, part.offset), part.y, bool(part.classes))
        rise = np.empty((len(features), count))
        for place, span in enumerate(features.values()):
            part.X[:, span] = sample.X[donors, span]
            rise[place] = (
                _losses(model.predict(part.X, part.offset), part.y, bool(part.classes)) - plain
            )
            part.X[:, span] = sample.X[rows, span]
        rises.append(rise)
        weights.append(part.weight)
        drawn.append(rows)

    rise, share = np.hstack(rises), np.concatenate(weights) / np.concatenate(weights).sum()
    names = list(features)
    means, rows = rise @ share, np.concatenate(drawn)
    return [
        Importance(
            feature=names[place],
            importance=finite(means[place]),
            std_error=finite(
                np.linalg.norm(np.bincount(rows, share * (rise[place] - means[place])))
            ),
        )
        for place in np.argsort(-means, kind="stable")
    ]


def _losses(predicted: Array, y: Array, is_class: bool) -> Array:
    if is_class:
        return -np.log(predicted[np.arange(len(y)), y].clip(CLIP))
    return (predicted[:, 0] - y) ** 2
