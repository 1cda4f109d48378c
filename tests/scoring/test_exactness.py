"""The stored artifact against the estimator that it came from."""

import itertools
import json
import math
import zipfile
from io import BytesIO

import lightgbm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx
from sklearn.tree import DecisionTreeRegressor

from fitserve.algorithms.booster import to_trees
from fitserve.algorithms.contract import Run, Sample
from fitserve.algorithms.encoding import encode_for_trees
from fitserve.errors import FitserveError, Unavailable
from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.scoring.archive import dump_artifact, load_artifact
from fitserve.scoring.artifact import Artifact, Target
from fitserve.scoring.columns import UNSEEN, Category, Number
from fitserve.scoring.explain import explain
from fitserve.scoring.features import UNKNOWN_CODE
from fitserve.scoring.trees import LEAF, Trees
from fitserve.scoring.walks import Walks
from fitserve.training.fitting import fit_member

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
COLUMNS = [
    Number("gappy"),
    Number("seconds"),
    Number("signs"),
    Category("kind", [f"k{n}" for n in range(40)]),
]
SMALL = {
    "forest": {"trees": 5},
    "boosting": {"trees": 15, "early_stopping": False},
    "neural_net": {"hidden": [8], "epochs": 5},
    "svm": {"C": 1, "gamma": 0.3},
    "linear": {"degree": 2, "interactions": [["gappy", "kind"], ["gappy", "signs"]]},
}
seeds = st.integers(0, 2**20)


def make_sample(seed, n_classes, rows=240):
    random = np.random.default_rng(seed)
    X = np.column_stack(
        [
            np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
            1.7e9 + random.integers(0, 60, rows),
            random.choice([-2.5, -1, -0.0, 0, 1, 1 + 2**-52], rows),
            np.where(random.random(rows) < 0.1, np.nan, random.choice([0, 1, 2, 3, 33, 39], rows)),
        ]
    )
    y = (
        np.nan_to_num(X[:, 0], nan=1)
        + (X[:, 1] % 100) / 30
        + X[:, 2]
        + np.isin(X[:, 3], [1, 39]) * 2
    )
    y += random.normal(0, 0.5, rows)
    if n_classes:
        y = y.argsort().argsort() * n_classes // rows
    return Sample(
        COLUMNS, X, y, list(range(n_classes)), random.uniform(0.5, 2, rows), np.ones(rows)
    )


def fit(algorithm, sample, params=None, **run):
    params = ALGORITHMS[algorithm].params(**params or SMALL.get(algorithm, {}))
    fitted = fit_member(algorithm, params, sample, Run(**run))
    artifact = Artifact(
        COLUMNS,
        [Target(Number("y"), [fitted.member])],
        sample.classes or None,
        background=sample.X[:16],
    )
    return fitted, load_artifact(dump_artifact(artifact))


def awkward_rows(sample, scorers, seed):
    """Rows with gaps anywhere, and with values on and beside the trees' thresholds."""
    random = np.random.default_rng(seed)
    X = sample.X[random.integers(len(sample), size=400)]
    for trees in (scorer for scorer in scorers if isinstance(scorer, Trees)):
        for place in range(3):
            thresholds = trees.threshold[
                (trees.feature == place) & (np.abs(trees.threshold) < 1e200)
            ]
            if len(thresholds):
                on = random.choice(thresholds, 300)
                X[:300, place] = np.nextafter(on, on + random.choice([-1, 0, 1], 300))
    X[random.random(X.shape) < 0.1] = np.nan
    return X


def expectation(trees, z, known=None):
    """Walk the trees in plain Python. An unknown or absent value goes both ways, by cover."""

    def walk(node):
        place, left = trees.feature[node], trees.left[node]
        if place == LEAF:
            entries = slice(*trees.entry_starts[node : node + 2])
            return np.bincount(
                trees.entry_scores[entries], trees.entry_values[entries], len(trees.bias)
            )
        if z[place] == UNKNOWN_CODE or (known is not None and place not in known):
            return np.average(
                [walk(left), walk(left + 1)], 0, trees.cover[left : left + 2].astype(float)
            )
        if np.isnan(z[place]):
            return walk(left + (not trees.gap_goes_left[node]))
        if trees.splits_by_set[place]:
            return walk(left + int(trees.sets[int(trees.threshold[node] + z[place])]))
        return walk(left + (z[place] > trees.threshold[node]))

    return trees.bias + sum(map(walk, trees.roots))


def shapley(worth, size):
    values = np.zeros(size)
    for order in itertools.permutations(range(size)):
        values[list(order)] += np.diff(
            [worth(frozenset(order[:count])) for count in range(size + 1)]
        )
    return values / math.factorial(size)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=12)
@given(seed=seeds, data=st.data())
def test_the_artifact_matches_its_estimator(algorithm, seed, data):
    spec = ALGORITHMS[algorithm]
    sizes = {"regression": [0], "classification": [2, 4], None: [0, 2, 4]}[spec.params().task]
    sample = make_sample(seed, data.draw(st.sampled_from(sizes)))
    fitted, artifact = fit(
        algorithm, sample, multiclass=data.draw(st.sampled_from(spec.multiclass or [None]))
    )
    member = artifact.targets[0].members[0]
    X = awkward_rows(sample, member.scorers, seed)
    strange = X[:20].copy()
    strange[:, 3] = np.resize([UNSEEN, 7], 20)

    for rows in (X, strange):
        Z = member.features.apply(rows)
        if rows is strange and isinstance(member.scorers[0], Trees):
            expected = np.array(
                [np.hstack([expectation(trees, z) for trees in member.scorers]) for z in Z]
            )
        else:
            expected = np.hstack([one.estimate(Z) for one in fitted.fits])
        assert member.score(rows) == approx(expected, rel=1e-9, abs=1e-9)
        assert np.concatenate([member.score(row[None]) for row in rows[:9]]) == approx(
            expected[:9], rel=1e-9, abs=1e-9
        )


@pytest.mark.parametrize(
    ("algorithm", "n_classes"), [("forest", 0), ("forest", 4), ("boosting", 4)]
)
def test_deep_trees_score_a_batch_to_the_last_bit_as_they_do_each_row(algorithm, n_classes):
    # Enough rows for trees past the sweep, and for a feature with more thresholds than a byte has.
    sample = make_sample(1, n_classes, rows=3000)
    sample.X[:, 3] = np.random.default_rng(0).integers(40, size=3000)
    sizes = {"forest": {}, "boosting": {"max_leaves": 300, "early_stopping": False}}[algorithm]
    fitted, artifact = fit(algorithm, sample, sizes | {"trees": 12, "min_samples_leaf": 2})
    member = artifact.targets[0].members[0]
    X = np.concatenate([awkward_rows(sample, member.scorers, seed) for seed in range(3)])
    X[:, 3] = np.nan_to_num(X[:, 3])

    together = member.score(X)

    assert (together == np.concatenate([member.score(row[None]) for row in X])).all()
    assert together == approx(fitted.fits[0].estimate(member.encode(X)), rel=1e-9, abs=1e-9)


@settings(max_examples=20)
@given(seed=seeds)
def test_lightgbms_probabilities_and_shapley_values_are_reproduced(seed):
    sample = make_sample(seed, 2)
    codes = encode_for_trees(sample, order_levels=False)
    options = {
        "objective": "binary",
        "min_data_per_group": 1,
        "cat_smooth": 1,
        "min_data_in_leaf": 5,
        "verbosity": -1,
    }
    booster = lightgbm.train(
        options, lightgbm.Dataset(codes.apply(sample.X), sample.y, categorical_feature=[3]), 10
    )
    fitted, artifact = fit("boosting", sample)
    member = replace(fitted.member, scorers=[to_trees(booster, codes, np.zeros(1), 1.0)])
    artifact = replace(artifact, targets=[Target(Number("y"), [member])])
    X = awkward_rows(sample, member.scorers, seed)

    assert artifact.predict(X)[:, 1] == approx(booster.predict(codes.apply(X)), rel=1e-9)
    expected = booster.predict(codes.apply(sample.X), pred_contrib=True)[:, :-1]
    assert explain(artifact, sample.X, 0, np.ones(len(sample), int)).contributions == approx(
        expected, abs=1e-9
    )


def test_a_tree_on_ranks_splits_the_training_rows_as_one_on_values_does():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 3)), random.normal(size=300)
    sample = Sample(COLUMNS[:3], X, y, [], np.ones(300), np.ones(300))

    member = fit("tree", sample, {"max_depth": 4, "min_samples_leaf": 5})[0].member

    peer = DecisionTreeRegressor(max_depth=4, min_samples_leaf=5).fit(X, y)
    assert member.predict(X)[:, 0] == approx(peer.predict(X))


@pytest.mark.parametrize("algorithm", ["tree", "forest", "boosting"])
@settings(max_examples=3)
@given(seed=seeds)
def test_tree_shap_equals_the_definition(algorithm, seed):
    sample = make_sample(seed, 0)
    artifact = fit(algorithm, sample)[1]
    member = artifact.targets[0].members[0]
    X = awkward_rows(sample, member.scorers, seed)[:2]
    X[1, 3] = UNSEEN

    found = explain(artifact, X, 0, None).contributions

    for z, own in zip(member.features.apply(X), found, strict=True):
        assert own == approx(
            shapley(lambda known, z=z: expectation(member.scorers[0], z, known)[0], 4), abs=1e-9
        )


@pytest.mark.parametrize(("algorithm", "tolerance"), [("linear", 1e-9), ("svm", 0.1)])
def test_other_explanations_equal_the_definition(algorithm, tolerance):
    sample = replace_weights(make_sample(0, 0))
    artifact = fit(algorithm, sample)[1]
    row = np.array([1.2, 1.7e9 + 50, -2.5, 39])

    def worth(known):
        rows = artifact.background.copy()
        if algorithm == "linear":
            # Absent features are independent of each other: every pair of their values counts.
            rows = np.repeat(sample.X, len(sample), axis=0)
            rows[:, 0] = np.tile(sample.X[:, 0], len(sample))
        rows[:, list(known)] = row[list(known)]
        return artifact.predict(rows).mean()

    assert explain(artifact, row[None], 0, None).contributions[0] == approx(
        shapley(worth, 4), abs=tolerance
    )


def test_an_additive_blend_that_ignores_a_feature_is_explained_exactly():
    sample = make_sample(0, 0)
    sample.X[:, 1] = 1.7e9
    stumps = {"trees": 20, "max_depth": 1, "early_stopping": False}
    fitted, artifact = fit("boosting", sample, stumps)
    lasso = fit("linear", sample, {"penalty": "lasso", "alpha": 0.3})[0]
    members = [replace(one.member, weight=0.5) for one in (fitted, lasso)]
    artifact = replace(artifact, targets=[Target(Number("y"), members)])
    X = np.array([[np.nan, 0, -2.5, 39], artifact.background[0]])

    def worth(row, known):
        rows = artifact.background.copy()
        rows[:, list(known)] = row[list(known)]
        return artifact.predict(rows).mean()

    found = explain(artifact, X, 0, None)

    assert found.method == "sampled_shapley"
    for row, own in zip(X, found.contributions, strict=True):
        assert own == approx(shapley(lambda known, row=row: worth(row, known), 4), abs=1e-9)


@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    ("algorithm", "params"),
    [
        ("forest", None),
        ("boosting", None),
        ("neural_net", SMALL["neural_net"] | {"knots": 3}),
        ("svm", {"kernel": "linear"}),
        ("svm", {"kernel": "poly", "C": 1, "gamma": 0.3}),
        ("kernel_ridge", {"relevance": True}),
    ],
)
def test_following_a_walk_equals_scoring_each_of_its_points(algorithm, params, n_classes):
    sample, random = make_sample(1, n_classes), np.random.default_rng(0)
    artifact = fit(algorithm, sample, params)[1]
    member = artifact.targets[0].members[0]
    X = awkward_rows(sample, member.scorers, 1)
    X[::7, 3] = UNSEEN
    starts = 5 * np.arange(201)
    turns = starts[:-1, None] + 1 + random.random((200, 4)).argsort(axis=1)
    walks = Walks(X, X, np.arange(0, 400, 2), np.arange(1, 400, 2), starts, turns)
    points = np.repeat(X[::2], 5, axis=0)
    for walk, column in np.ndindex(turns.shape):
        points[turns[walk, column] : starts[walk + 1], column] = X[2 * walk + 1, column]

    assert np.array_equal(walks.values(), points, equal_nan=True)
    assert walks.follow(member) == approx(member.score(points), abs=1e-9)


def replace_weights(sample):
    return Sample(sample.columns, sample.X, sample.y, [], sample.counts, sample.counts)


def test_an_artifact_that_differs_from_its_estimator_is_refused():
    sample = make_sample(0, 0)
    fitted, artifact = fit("forest", sample)
    member = artifact.targets[0].members[0]
    member.scorers[0].bias += 1e-6

    with pytest.raises(FitserveError, match="differs from its fitted estimator"):
        fitted.verify(member, sample.X)


def test_the_file_is_a_versioned_manifest_and_plain_arrays():
    content = dump_artifact(fit("boosting", make_sample(0, 2))[1])

    with zipfile.ZipFile(BytesIO(content)) as archive:
        manifest = json.loads(archive.read("manifest.json"))
        arrays = [
            np.load(BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()[:-1]
        ]
    newer = BytesIO()
    with zipfile.ZipFile(newer, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 2, "artifact": {}}))

    assert manifest["format_version"] == 1
    assert {array.dtype.kind for array in arrays} <= set("biuf")
    assert dump_artifact(load_artifact(content)) == content
    with pytest.raises(Unavailable, match="Upgrade fitserve"):
        load_artifact(newer.getvalue())
