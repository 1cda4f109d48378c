"""Real tables, as they are. `benchmarks/accuracy.py` runs every algorithm on them."""

import pytest

from tests.support.data import public

TABLES = [
    ("iris.csv", "Species", "logistic", "accuracy", 0.94, []),
    ("penguins.csv", "species", "svm", "accuracy", 0.98, []),
    ("titanic.csv", "Survived", "forest", "auc", 0.85, ["PassengerId", "Name", "Ticket", "Cabin"]),
    ("telco_churn.csv", "Churn", "logistic", "auc", 0.84, ["customerID"]),
    ("adult.csv.gz", "income", "boosting", "auc", 0.92, []),
    ("california_housing.csv.gz", "median_house_value", "boosting", "r2", 0.83, []),
    ("ames_housing.csv", "SalePrice", "neural_net", "r2", 0.88, ["Order", "PID"]),
    ("letter_recognition.csv", "letter", "tree", "accuracy", 0.85, []),
    ("winequality-red.csv", "quality", "ordinal", "accuracy", 0.57, []),
    ("winequality-white.csv", "quality", "linear", "r2", 0.26, []),
    ("bike_sharing_hourly.csv.gz", "cnt", "linear", "r2", 0.999, ["instant"]),
]


@pytest.mark.parametrize(("name", "target", "algorithm", "figure", "least", "excluded"), TABLES)
def test_a_table_trains_and_serves(server, name, target, algorithm, figure, least, excluded):
    # Boosting's folds on these tables would take as long as all the rest.
    fields = {"validation": {"fraction": 0.2}} if algorithm == "boosting" else {}
    table = public(f"data/tables/{name}")
    version = server.train(table, target=target, algorithm=algorithm, **fields)

    rows = server.get(f"/datasets/{version.details['dataset']}/rows", limit=50)["rows"]
    assert version.report[figure] >= least
    assert [column["name"] for column in version.details["excluded"]] == excluded
    assert len(version.predict(rows, strict=True)["predictions"]) == 50
    assert ("near-perfect" in version.warnings) == (least > 0.99)
    assert "Possible leak" not in version.warnings


def test_the_car_claims_leak_is_named(server):
    version = server.train(
        public("data/tables/car_insurance_claims.csv.gz"),
        target="numclaims",
        exposure="exposure",
        algorithm="glm",
        params={"family": "poisson"},
    )

    (leak,) = [text for text in version.report["warnings"] if "Possible leak" in text]
    assert "'clm'" in leak
    assert "veh_value" not in leak
