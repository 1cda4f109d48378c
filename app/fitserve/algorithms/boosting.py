"""Gradient-boosted trees, by LightGBM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitserve.algorithms.booster import Booster, Dataset, gains_of, magnify, to_trees
from fitserve.algorithms.contract import Fit, Fold, Run, Sample, loss_curve, mean_and_scale
from fitserve.algorithms.encoding import encode_for_trees
from fitserve.algorithms.tuning import inner_splits, walk_down
from fitserve.errors import FitFailed
from fitserve.schemas.models import Insight
from fitserve.schemas.params import BoostingParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.columns import Category
from fitserve.scoring.features import Codes
from fitserve.scoring.links import Binary, Link, Mean, Softmax

_MOST_ROUNDS = 2000
# A round grows a tree for each class. Past so many classes, it takes long steps with small trees.
_MANY_CLASSES = 30
_TREES_WITHOUT_STOPPING = 100
# A gain below this share of all that was gained so far does not count as progress.
_LEAST_GAIN = 2e-4
# A refit has more rows, and so bears a few more trees.
_TREES_FOR_ALL_ROWS = 1.1
# LightGBM draws each row of a bag by itself, and fails if it draws none.
_FEWEST_BAGGED_ROWS = 40
# Past so many features, on few rows, a split's time goes to the bins and not to the rows.
_WIDE, _FEW_ROWS = 100, 20_000


@dataclass(frozen=True)
class _Target:
    """The target as LightGBM gets it. It keeps labels in float32, so they are scaled first."""

    objective: str
    link: Link
    start: Array
    """The scores that boosting starts from, before any offset."""
    bias: Array
    scale: float = 1.0
    """The served score is `bias + scale * trees`."""
    unit: float = 1.0
    """What a positive target is divided by."""


def encode(sample: Sample, params: BoostingParams, run: Run) -> Codes:
    return encode_for_trees(sample, order_levels=params.levels == "ordered")


def fit(sample: Sample, features: Codes, params: BoostingParams, run: Run) -> Fit:
    target, chosen = _prepare_target(sample, params), _settle(sample, params)
    options = _options(sample, params, chosen, target, run)
    data = _dataset(sample, features, target, params, options)
    warnings, insight = [], Insight()
    if params.early_stopping and len(sample) >= 30:
        chosen |= _search(data, sample, params, options, run.part(0, 0.7), insight)
        run = run.part(0.7, 1)
        if chosen["trees"] == _most_rounds(sample):
            warnings.append(
                f"Boosting was still improving at {chosen['trees']:,} trees. Raise `trees` or "
                "`learning_rate` for a better fit."
            )

    booster = Booster(options | {"num_leaves": chosen["max_leaves"]}, data)
    for done in range(chosen["trees"]):
        booster.update()
        run.report(done / chosen["trees"])
        if run.is_late:
            chosen["trees"] = done + 1
            break
    result = _finish(booster, sample, features, target, params, chosen)
    result.warnings, result.insight = warnings, insight
    return result


def fit_together(folds: list[Fold[Codes]], params: BoostingParams, run: Run) -> list[Fit]:
    chosen, boosters, targets = _settle(folds[0].train, params), [], []
    for fold in folds:
        targets.append(target := _prepare_target(fold.train, params))
        options = _options(fold.train, params, chosen, target, run)
        train = _dataset(fold.train, fold.features, target, params, options)
        test = _dataset(fold.test, fold.features, target, params, options).set_reference(train)
        booster = Booster(options | {"num_leaves": chosen["max_leaves"]}, train)
        boosters.append(booster.add_valid(test, "test"))
    most = params.trees or (
        _most_rounds(folds[0].train) if params.early_stopping else chosen["trees"]
    )
    losses = _boost(boosters, most, _patience(chosen) if params.early_stopping else most, run)
    chosen["trees"] = max(
        1, int(np.nanargmin(losses)) if params.early_stopping else len(losses) - 1
    )
    fits = [
        _finish(booster, fold.train, fold.features, target, params, chosen)
        for booster, fold, target in zip(boosters, folds, targets, strict=True)
    ]
    trees = min(most, round(_TREES_FOR_ALL_ROWS * chosen["trees"]))
    for one in fits:
        one.params = chosen | {"trees": trees, "early_stopping": False}
    return fits


def _settle(sample: Sample, params: BoostingParams) -> dict[str, Any]:
    is_mid_sized = len(sample) >= 1000 and len(sample) * sample.n_scores <= 100_000
    # Without a penalty, a leaf of near-certain rows takes a huge step and many classes diverge.
    l2 = 0.1 if 1 < sample.n_scores <= _MANY_CLASSES else 1.0
    rate = 0.3 if sample.n_scores > _MANY_CLASSES else 0.05 if is_mid_sized else 0.1
    return {
        "learning_rate": params.learning_rate or rate,
        "min_samples_leaf": params.min_samples_leaf or int(np.clip(len(sample) // 25, 1, 20)),
        "max_leaves": params.max_leaves or 31,
        "max_features": params.max_features or (0.7 if len(sample.columns) > 5 else 1.0),
        "subsample": min(1.0, max(params.subsample, _FEWEST_BAGGED_ROWS / len(sample))),
        "l2": l2 if params.l2 is None else params.l2,
        "trees": params.trees or _TREES_WITHOUT_STOPPING,
        "family": None if sample.classes else params.family or "gaussian",
        "power": (params.power or 1.5) if params.family == "tweedie" else None,
    }


def _dataset(
    sample: Sample,
    features: Codes,
    target: _Target,
    params: BoostingParams,
    options: dict[str, Any],
) -> Dataset:
    places = [at for at, column in enumerate(sample.columns) if isinstance(column, Category)]
    start = np.tile(target.start, (len(sample), 1))
    offset = 0.0 if sample.offset is None else sample.offset
    if target.objective == "l2":
        labels = (sample.y - offset - target.bias) / target.scale
    else:
        labels, start[:, 0] = sample.y / target.unit, start[:, 0] + offset
    if target.objective == "gamma":
        # In float32 a smaller one would be 0, which the library refuses.
        labels = labels.clip(np.finfo(np.float32).tiny)
    return Dataset(
        magnify(features.apply(sample.X), gains_of(sample.columns)),
        labels,
        weight=sample.relative_weight,
        init_score=start if sample.n_scores > 1 else start[:, 0],
        categorical_feature=places if params.levels == "sets" else [],
        params=options,
    )


def _finish(
    booster: Booster,
    sample: Sample,
    features: Codes,
    target: _Target,
    params: BoostingParams,
    chosen: dict[str, Any],
) -> Fit:
    rounds, gains = chosen["trees"], gains_of(sample.columns)

    def estimate(Z: Array) -> Array:
        raw = booster.predict(
            magnify(Z, gains), num_iteration=rounds, raw_score=True, num_threads=1
        )
        return target.bias + target.scale * np.reshape(raw, (len(Z), -1))

    has_sets = params.levels == "sets"
    scorer = to_trees(
        booster, features, target.bias, target.scale, rounds, has_sets=has_sets, gains=gains
    )
    return Fit([scorer], target.link, estimate, chosen)


def _prepare_target(sample: Sample, params: BoostingParams) -> _Target:
    offset = np.zeros(len(sample)) if sample.offset is None else sample.offset
    if (sample.classes or params.family not in (None, "gaussian")) and np.abs(offset).max() > 100:
        raise FitFailed(
            "The offset is too large for a log or log-odds. Take its log, or use `exposure`."
        )
    if len(sample.classes) > 2:
        bias = np.log(sample.prior)
        return _Target("multiclass", Softmax(), bias, bias)
    if sample.classes:
        bias = np.diff(np.log(sample.prior)) - np.average(offset, weights=sample.weight)
        return _Target("binary", Binary(), bias, bias)
    if params.family in (None, "gaussian"):
        centre, scale = mean_and_scale(sample.y - offset, sample.weight)
        return _Target("l2", Mean(), np.zeros(1), np.array([centre]), scale)
    mean = np.average(sample.y, weights=sample.weight)
    shift = -np.log(np.average(np.exp(offset), weights=sample.weight))
    bias = np.array([np.log(mean) + shift])
    return _Target(str(params.family), Mean("log"), np.array([shift]), bias, unit=mean)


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
        "feature_fraction": chosen["max_features"],
        "bagging_fraction": chosen["subsample"],
        "bagging_freq": int(chosen["subsample"] < 1),
        "extra_trees": params.splits == "random",
        "lambda_l2": chosen["l2"],
        "max_bin": 63 if _is_wide(sample) else 255,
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
    is_small = len(sample) < (1500 if _is_wide(sample) else 3000)
    splits = inner_splits(sample, run.seed, folds=3 if is_small else 1)
    if not splits:
        return {}
    folds = [(data.subset(train.tolist()), data.subset(test.tolist())) for train, test in splits]
    most = params.trees or _most_rounds(sample)
    sizes = [params.max_leaves] if params.max_leaves else _sizes(sample)
    curves = {}

    def loss(leaves: int) -> float:
        boosters = [
            Booster(options | {"num_leaves": leaves}, train).add_valid(test, "test")
            for train, test in folds
        ]
        start = sizes.index(leaves) / len(sizes)
        own = run.part(start, start + 1 / len(sizes))
        losses = curves[leaves] = _boost(boosters, most, _patience(options), own)
        return float(np.nanmin(losses))

    leaves = walk_down(sizes, loss, patience=1)
    insight.loss_curve = loss_curve([np.nan] * len(curves[leaves]), curves[leaves])
    return {
        "max_leaves": leaves,
        "trees": int(np.clip(round(_TREES_FOR_ALL_ROWS * np.nanargmin(curves[leaves])), 1, most)),
    }


def _sizes(sample: Sample) -> list[int]:
    """Return the numbers of leaves that are worth trying."""
    has_many = sample.n_scores > _MANY_CLASSES
    most = len(sample) / (15 * sample.n_scores if has_many else 15)
    sizes = [6, *(size for size in ((16, 64) if _is_wide(sample) else (31, 127)) if size <= most)]
    # Small trees pay off on few rows and few classes, and take the most rounds elsewhere.
    is_large = sample.n_scores > 5 or len(sample) > 100_000
    return sizes[is_large:] or sizes


def _most_rounds(sample: Sample) -> int:
    return _MOST_ROUNDS * _MANY_CLASSES // max(sample.n_scores, _MANY_CLASSES)


def _is_wide(sample: Sample) -> bool:
    return len(sample.columns) > _WIDE and len(sample) <= _FEW_ROWS


def _patience(options: dict[str, Any]) -> int:
    return int(np.clip(1.5 / options["learning_rate"], 10, 100))


def _boost(boosters: list[Booster], most: int, patience: int, run: Run) -> list[float]:
    """Add trees in step while held-out rows gain, and return their loss before and after each."""
    losses, marked = [_held_out_loss(boosters)], 0
    while len(losses) <= most and len(losses) - marked <= patience:
        for booster in boosters:
            booster.update()
        losses.append(_held_out_loss(boosters))
        if losses[-1] < losses[marked] - _LEAST_GAIN * (losses[0] - losses[-1]):
            marked = len(losses) - 1
        run.report(len(losses) / (len(losses) + 200))
        if run.is_late:
            break
    return losses


def _held_out_loss(boosters: list[Booster]) -> float:
    return sum(booster.eval_valid()[0][2] for booster in boosters) / len(boosters)
