"""Gradient-boosted trees, by LightGBM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from fitserve.algorithms.booster import Booster, Dataset, to_trees
from fitserve.algorithms.contract import Fit, Run, Sample, loss_curve, mean_and_scale
from fitserve.algorithms.encoding import encode_for_trees
from fitserve.algorithms.tuning import inner_splits, walk_down
from fitserve.errors import FitFailed
from fitserve.schemas.models import Insight
from fitserve.schemas.params import BoostingParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Category
from fitserve.scoring.features import Codes
from fitserve.scoring.links import Binary, Link, Mean, Softmax

_MOST_TREES = 2000
_TREES_WITHOUT_STOPPING = 100
# A gain below this share of all that was gained so far does not count as progress.
_LEAST_GAIN = 2e-4


@dataclass(frozen=True)
class _Target:
    """The target as LightGBM gets it. It keeps labels in float32, so they are scaled first."""

    objective: str
    link: Link
    labels: Array
    start: Array
    """(n_rows, n_scores): the scores that boosting starts from."""
    bias: Array
    scale: float = 1.0
    """The served score is `bias + scale * trees`."""


def encode(sample: Sample, params: BoostingParams, run: Run) -> Codes:
    return encode_for_trees(sample, order_levels=False)


def fit(sample: Sample, features: Codes, params: BoostingParams, run: Run) -> Fit:
    target = _prepare_target(sample, params)
    is_category = np.array([isinstance(column, Category) for column in sample.columns])
    is_mid_sized = len(sample) >= 1000 and len(sample) * sample.n_scores <= 100_000
    chosen: dict[str, Any] = {
        "learning_rate": params.learning_rate or (0.05 if is_mid_sized else 0.1),
        "min_samples_leaf": params.min_samples_leaf or int(np.clip(len(sample) // 25, 1, 20)),
        "max_leaves": params.max_leaves or 31,
        "trees": params.trees or _TREES_WITHOUT_STOPPING,
        "family": None if sample.classes else params.family or "gaussian",
        "power": (params.power or 1.5) if params.family == "tweedie" else None,
    }
    options = _options(sample, params, chosen, target, run)
    data = Dataset(
        features.apply(sample.X),
        target.labels,
        weight=sample.relative_weight,
        init_score=target.start,
        categorical_feature=np.flatnonzero(is_category).tolist(),
        params=options,
    )
    warnings, insight = [], Insight()
    if params.early_stopping and len(sample) >= 30:
        chosen |= _search(data, sample, params, options, run.part(0, 0.7), insight)
        run = run.part(0.7, 1)
        if chosen["trees"] == _MOST_TREES:
            warnings.append(
                f"Boosting was still improving at {_MOST_TREES:,} trees. Raise `trees` or "
                "`learning_rate` for a better fit."
            )

    booster = Booster(options | {"num_leaves": chosen["max_leaves"]}, data)
    for done in range(chosen["trees"]):
        booster.update()
        run.report(done / chosen["trees"])

    def estimate(Z: Array) -> Array:
        raw = np.reshape(booster.predict(Z, raw_score=True), (len(Z), -1))
        return target.bias + target.scale * raw

    scorer = to_trees(booster, features, target.bias, target.scale)
    return Fit([scorer], target.link, estimate, chosen, warnings, insight)


def _prepare_target(sample: Sample, params: BoostingParams) -> _Target:
    offset = np.zeros(len(sample)) if sample.offset is None else sample.offset
    if (sample.classes or params.family not in (None, "gaussian")) and np.abs(offset).max() > 100:
        raise FitFailed(
            "The offset is too large for a log or log-odds. Take its log, or use `exposure`."
        )
    if len(sample.classes) > 2:
        bias = np.log(sample.prior)
        return _Target("multiclass", Softmax(), sample.y, np.tile(bias, (len(sample), 1)), bias)
    if sample.classes:
        bias = logit(sample.prior[1:]) - np.average(offset, weights=sample.weight)
        return _Target("binary", Binary(), sample.y, offset + bias, bias)
    if params.family in (None, "gaussian"):
        centre, scale = mean_and_scale(sample.y - offset, sample.weight)
        labels = (sample.y - offset - centre) / scale
        return _Target("l2", Mean(), labels, np.zeros(len(sample)), np.array([centre]), scale)
    mean = np.average(sample.y, weights=sample.weight)
    shift = -np.log(np.average(np.exp(offset), weights=sample.weight))
    bias = np.array([np.log(mean) + shift])
    return _Target(str(params.family), Mean("log"), sample.y / mean, offset + shift, bias)


def _options(
    sample: Sample, params: BoostingParams, chosen: dict[str, Any], target: _Target, run: Run
) -> dict[str, Any]:
    options = {
        "objective": target.objective,
        "num_class": sample.n_scores,
        "tweedie_variance_power": chosen["power"] or 1.5,
        "learning_rate": chosen["learning_rate"],
        "max_depth": params.max_depth or -1,
        "min_data_in_leaf": chosen["min_samples_leaf"],
        "feature_fraction": 0.7 if len(sample.columns) > 5 else 1.0,
        # Without this, a leaf of near-certain rows takes a huge step and many classes diverge.
        "lambda_l2": 1.0 if target.objective != "multiclass" else 0.1,
        # The library's own values for these three would leave a small table unsplit.
        "min_data_in_bin": 1 if len(sample) < 1000 else 3,
        "min_data_per_group": int(np.clip(len(sample) // 200, 1, 100)),
        "cat_smooth": float(np.clip(len(sample) / 200, 1, 10)),
        "feature_pre_filter": False,
        "boost_from_average": False,
        "seed": run.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": run.threads if len(sample) > 5000 else 1,
        "verbosity": -1,
    }
    if any(params.monotone.values()):
        options["monotone_constraints"] = [params.monotone.get(c.name, 0) for c in sample.columns]
    return options


def _search(
    data: Dataset,
    sample: Sample,
    params: BoostingParams,
    options: dict[str, Any],
    run: Run,
    insight: Insight,
) -> dict[str, int]:
    """Return the size and number of trees that do best on held-out rows."""
    splits = inner_splits(sample, run.seed, folds=3 if len(sample) < 3000 else 1)
    if not splits:
        return {}
    folds = [(data.subset(train.tolist()), data.subset(test.tolist())) for train, test in splits]
    most = params.trees or _MOST_TREES
    patience = int(np.clip(1.5 / options["learning_rate"], 10, 100))
    sizes = [size for size in (6, 31, 127) if size == 6 or size <= len(sample) / 15]
    # Small trees pay off on few rows and few classes, and take the most rounds elsewhere.
    is_large = sample.n_scores > 5 or len(sample) > 100_000
    sizes = [params.max_leaves] if params.max_leaves else sizes[is_large:] or sizes
    curves = {}

    def loss(leaves: int) -> float:
        boosters = [
            Booster(options | {"num_leaves": leaves}, train).add_valid(test, "test")
            for train, test in folds
        ]
        losses = [_held_out_loss(boosters)]
        marked = 0
        while len(losses) <= most and len(losses) - marked <= patience:
            for booster in boosters:
                booster.update()
            losses.append(_held_out_loss(boosters))
            if losses[-1] < losses[marked] - _LEAST_GAIN * (losses[0] - losses[-1]):
                marked = len(losses) - 1
            run.report((sizes.index(leaves) + len(losses) / (len(losses) + 200)) / len(sizes))
        curves[leaves] = losses
        return float(np.nanmin(losses))

    leaves = walk_down(sizes, loss, patience=1)
    insight.loss_curve = loss_curve([np.nan] * len(curves[leaves]), curves[leaves])
    # The refit has more rows, and so bears a few more trees.
    return {
        "max_leaves": leaves,
        "trees": int(np.clip(round(1.1 * np.nanargmin(curves[leaves])), 1, most)),
    }


def _held_out_loss(boosters: list[Booster]) -> float:
    return sum(booster.eval_valid()[0][2] for booster in boosters) / len(boosters)
