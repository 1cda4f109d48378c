"""Each version's own OpenAPI document."""

import polars as pl
import pytest
from fastapi.openapi.models import OpenAPI
from jsonschema_rs import Draft202012Validator, meta

from tests.support.data import FEATURES, REGIONS, customers, varied
from tests.support.server import UNVALIDATED, refusal

OPTIONS = {"threshold": 0.3, "top_k": 2, "interval": 0.8, "explain": True, "strict": True}


class Schema:
    def __init__(self, version):
        self.document = version.server.get(f"{version.path}/openapi.json")
        self.schemas = self.document["components"]["schemas"]
        self.row = self.schemas["Row"]["properties"]

    def faults(self, name, value):
        validator = Draft202012Validator(self.document | {"$ref": f"#/components/schemas/{name}"})
        return [error.message for error in validator.iter_errors(value)]


@pytest.fixture(scope="module")
def mixed(server):
    """Every type of column, an exposure, and no validation."""
    table = varied(500).with_columns(
        shop=pl.format("shop {}", pl.int_range(pl.len()) % 250), is_new=pl.col("age") < 30
    )
    features = ["income", "region", "joined", "note", "shop", "is_new"]
    fields = {"exposure": "years", "validation": UNVALIDATED, "params": {"trees": 3}}
    return server.train(
        table, target="claims", features=features, types={"shop": "category"}, **fields
    )


@pytest.fixture(scope="module")
def several(server):
    return server.train(
        customers(), target=["spend", "cost"], algorithm="linear", features=FEATURES
    )


@pytest.mark.parametrize("fixture", ["churn", "tier", "spend", "several", "mixed"])
def test_real_requests_and_answers_fit_the_schema(server, request, fixture):
    version = request.getfixturevalue(fixture)
    schema = Schema(version)
    ((path, operations),) = schema.document["paths"].items()
    example = operations["post"]["requestBody"]["content"]["application/json"]["example"]
    gaps = example["rows"][0] | {
        name: None for name, one in schema.row.items() if "null" in one["type"]
    }

    OpenAPI.model_validate(schema.document)
    for one in schema.schemas.values():
        meta.validate(one)
    assert path == f"/predict/{version.reference}"
    for options in ({}, *({name: value} for name, value in OPTIONS.items())):
        body = {"rows": [*example["rows"], gaps]} | options
        response = server.http.post(path, json=body)
        # An option is in the schema exactly if the version takes it.
        assert response.is_success == (not schema.faults("PredictRequest", body)), options
        name = "Prediction" if response.is_success else "Problem"
        assert schema.faults(name, response.json()) == []
        assert response.json().keys() <= schema.schemas[name]["properties"].keys()


def test_a_row_has_each_input_in_order_with_its_type_and_values(mixed):
    schema = Schema(mixed)

    features = {one["name"]: one["type"] for one in mixed.details["features"]}
    assert [(name, one["x-type"]) for name, one in schema.row.items()] == [
        *features.items(),
        ("years", "number"),
    ]
    assert schema.schemas["Row"]["required"] == [*schema.row]
    assert schema.row["region"]["enum"] == [*REGIONS, None]
    assert "enum" not in schema.row["shop"]
    assert f"to {varied(500)['income'].max():.0f}." in schema.row["income"]["description"]
    assert "2020-01-01 to" in schema.row["joined"]["description"]
    row = {name: one["examples"][0] for name, one in schema.row.items()}
    assert schema.faults("Row", row) == []
    for years in (None, -1):
        assert schema.faults("Row", row | {"years": years})
        refusal(mixed.ask([row | {"years": years}]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["No", "Yes"], {"type": "string", "enum": ["No", "Yes"]}),
        ([0, 1], {"type": "integer", "enum": [0, 1]}),
        ([False, True], {"type": "boolean", "examples": [False, True]}),
    ],
)
def test_labels_have_the_type_that_they_had_in_training(server, labels, expected):
    table = customers(60).select("income", pl.col("churn").replace_strict(["No", "Yes"], labels))
    version = server.train(table, target="churn", algorithm="tree", validation=UNVALIDATED)

    schema = Schema(version)

    assert schema.schemas["Label"] == expected
    assert schema.faults("Prediction", version.predict(table)) == []


def test_a_key_that_only_predicts_gets_the_schema_of_its_own_model(server, churn, tier):
    with server.with_key("predict", models=[churn.name]) as client:
        own = client.get(f"/models/{churn.name}/versions/live/openapi.json")
        refusal(client.get(f"{tier.path}/openapi.json"), 403)

    assert own.json() == Schema(churn).document
    refusal(server.http.get(f"/models/{churn.name}/versions/99/openapi.json"), 404)
