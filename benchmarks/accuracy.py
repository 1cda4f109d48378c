"""Each algorithm with its defaults on real tables, beside a careful scikit-learn pipeline.

Both sides are scored on the same folds. Takes the folder of the tables as its argument.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, metrics, neural_network, svm, tree
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.harness import header, row, timed_job, warm_server
from fitserve.evaluation.splits import split_rows
from tests.support.server import Version

TABLES = {
    "penguins.csv": ("species", "accuracy"),
    "telco_churn.csv": ("Churn", "auc"),
    "adult.csv.gz": ("income", "auc"),
    "california_housing.csv.gz": ("median_house_value", "rmse"),
    "letter_recognition.csv": ("letter", "accuracy"),
}
LEAVES = {"min_samples_leaf": [1, 5, 20, 80]}
FOREST = {"n_jobs": -1, "random_state": 0}
BOOSTING = {"max_iter": 1000, "early_stopping": True, "l2_regularization": 1, "random_state": 0}
NETWORK = {"hidden_layer_sizes": (128, 64), "max_iter": 500, "random_state": 0}


def classifiers(is_large):
    search = {"cv": 3, "scoring": "neg_brier_score"}
    return [
        ("logistic", {}, linear_model.LogisticRegressionCV(max_iter=500, **search)),
        (
            "svm",
            {},
            svm.SVC(cache_size=2000)
            if is_large
            else GridSearchCV(svm.SVC(), {"C": [0.3, 1, 10]}, cv=3),
        ),
        ("svm", {"kernel": "linear"}, svm.LinearSVC()),
        ("tree", {}, GridSearchCV(tree.DecisionTreeClassifier(random_state=0), LEAVES, **search)),
        ("forest", {}, GridSearchCV(ensemble.RandomForestClassifier(**FOREST), LEAVES, **search)),
        ("boosting", {}, ensemble.HistGradientBoostingClassifier(**BOOSTING)),
        ("neural_net", {}, neural_network.MLPClassifier(early_stopping=True, **NETWORK)),
    ]


def regressors():
    def scaled(estimator):
        return TransformedTargetRegressor(estimator, transformer=StandardScaler())

    exact = {"alpha": 0, "solver": "newton-cholesky"}
    return [
        ("linear", {}, linear_model.LinearRegression()),
        ("glm", {"family": "poisson"}, linear_model.PoissonRegressor(**exact)),
        ("glm", {"family": "gamma"}, linear_model.GammaRegressor(**exact)),
        (
            "glm",
            {"family": "tweedie", "power": 1.5},
            linear_model.TweedieRegressor(power=1.5, **exact),
        ),
        ("svm", {}, scaled(svm.SVR(C=3, cache_size=2000))),
        ("svm", {"kernel": "linear"}, scaled(svm.LinearSVR())),
        ("tree", {}, GridSearchCV(tree.DecisionTreeRegressor(random_state=0), LEAVES, cv=3)),
        ("forest", {}, ensemble.RandomForestRegressor(max_features=0.5, **FOREST)),
        ("boosting", {}, ensemble.HistGradientBoostingRegressor(**BOOSTING)),
        ("neural_net", {}, scaled(neural_network.MLPRegressor(early_stopping=True, **NETWORK))),
    ]


def peer_figure(estimator, X, y, figure, validation):
    numbers = list(X.select_dtypes("number"))
    prepare = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            numbers,
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    fraction = 0.2 if validation["method"] == "holdout" else None
    splits = split_rows(
        len(y), folds=5, fraction=fraction, labels=None if figure == "rmse" else y, seed=0
    )
    actual, predicted = [], []
    for train, test in splits:
        # Rows in a file's own order would make the pipeline's inner folds differ in kind.
        train = np.random.default_rng(0).permutation(train)
        model = make_pipeline(prepare, estimator).fit(X.iloc[train], y[train])
        if figure != "auc":
            predicted.append(model.predict(X.iloc[test]))
        elif hasattr(model, "predict_proba"):
            predicted.append(model.predict_proba(X.iloc[test])[:, 1])
        else:
            predicted.append(model.decision_function(X.iloc[test]))
        actual.append(y[test])
    score = {
        "auc": metrics.roc_auc_score,
        "accuracy": metrics.accuracy_score,
        "rmse": metrics.root_mean_squared_error,
    }
    return score[figure](np.concatenate(actual), np.concatenate(predicted))


def main(folder):
    warnings.simplefilter("ignore")
    header("table", "algorithm", "figure", "fitserve", "scikit-learn", "job, s")
    with warm_server() as server:
        for name, (target, figure) in TABLES.items():
            dataset = server.upload(folder / name)["id"]
            frame = pd.read_csv(folder / name, na_values=[" "])
            y = (
                frame[target].to_numpy()
                if figure == "rmse"
                else np.unique(frame[target], return_inverse=True)[1]
            )
            for algorithm, params, peer in (
                regressors() if figure == "rmse" else classifiers(len(y) > 25_000)
            ):
                seconds, job = timed_job(
                    server, dataset=dataset, target=target, algorithm=algorithm, params=params
                )
                version = Version(server, job)
                rows = server.get(f"/datasets/{dataset}/rows")["rows"]
                assert len(version.predict(rows, strict=True)["predictions"]) == len(rows)
                X = frame[[feature["name"] for feature in version.details["features"]]]
                figures = (
                    version.report[figure],
                    peer_figure(peer, X, y, figure, version.report["validation"]),
                )
                shown = (
                    f"{value:,.0f}" if figure == "rmse" else f"{value:.4f}" for value in figures
                )
                label = " ".join([f"`{algorithm}`", *map(str, params.values())])
                row(name.partition(".")[0], label, figure, *shown, f"{seconds:.1f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
