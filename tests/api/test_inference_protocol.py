"""The Open Inference Protocol, against fitserve's own answers."""

import gzip
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support.data import FEATURES, customers
from tests.support.postgres import require
from tests.support.server import KEY, ROOT, UNVALIDATED, succeeded

NUMBERS = ["income", "age", "years"]
ROWS = customers(40, seed=5)
LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def numeric(server):
    fields = {"algorithm": "linear", "features": NUMBERS, "validation": UNVALIDATED}
    return server.train(customers(), target="spend", **fields)


def infer(version, request, binary=b"", **headers):
    text = json.dumps(request).encode()
    headers = {LENGTH: str(len(text))} | headers
    path = f"/v2/models/{version.name}/infer"
    return version.server.http.post(path, content=text + binary, headers=headers)


def tensor(**fields):
    return {"name": "X", "shape": [1, 3], "datatype": "FP64", "data": [5e4, 40, 1]} | fields


def in_binary(size, **fields):
    return tensor(data=None, parameters={"binary_data_size": size}, **fields)


@pytest.mark.parametrize("client", ["triton", "kserve"])
def test_real_clients_get_the_same_answers(server, tier, client):
    python = Path(sys.prefix, "clients/bin/python")
    require(python.exists(), "the clients' environment, which `make test` installs,")
    table = ROWS.select(FEATURES)
    assert table["age"].has_nulls()

    output = subprocess.check_output(
        [python, ROOT / "tests/clients/ask.py", client, server.url, KEY, tier.name],
        input=json.dumps(table.to_dict(as_series=False)).encode(),
    )

    (answers, refusal, checks), expected = json.loads(output.splitlines()[-1]), tier.predict(table)
    assert answers == [[expected["predictions"], expected["probabilities"]]] * len(answers)
    assert "There is no model 'absent'" in refusal
    assert checks == [True, True, True, False]


@pytest.mark.parametrize("rows", [1, 400])
def test_a_matrix_may_be_flat_nested_or_binary(numeric, rows):
    table = customers(rows, seed=2).select(NUMBERS)
    X, shape = table.to_numpy(), [rows, 3]
    expected = numeric.predict(table)["predictions"]

    responses = [
        infer(numeric, {"inputs": [tensor(shape=shape, data=X.ravel().tolist())]}),
        infer(numeric, {"inputs": [tensor(shape=shape, data=table.rows())]}),
        infer(numeric, {"inputs": [in_binary(X.nbytes, shape=shape)]}, X.tobytes()),
    ]

    for response in responses:
        assert succeeded(response)["outputs"] == [
            {"name": "predict", "datatype": "FP64", "shape": [rows], "data": expected}
        ]


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "UINT16", "INT64"])
def test_binary_numbers_of_any_width_are_read(numeric, datatype):
    X = np.array([49_152, 40, 1], dtype=datatype.lower().replace("fp", "float"))

    response = infer(numeric, {"inputs": [in_binary(X.nbytes, datatype=datatype)]}, X.tobytes())

    assert succeeded(response)["outputs"][0]["data"] == numeric.predict([X.tolist()])["predictions"]


def test_mlservers_frames_get_one_column_with_the_warnings(churn):
    def column(name, datatype, data, codec):
        return {"name": name, "shape": [2, 1], "datatype": datatype, "data": data} | {
            "parameters": {"content_type": codec}
        }

    inputs = [
        column("region", "BYTES", ["west", "mars"], "str"),
        column("age", "BYTES", ["40", "null"], "pd_json"),
        column("income", "FP64", [61e3, None], "np"),
    ]
    parameters = {"content_type": "pd", "threshold": 0.999}

    answer = succeeded(infer(churn, {"inputs": inputs, "parameters": parameters}))

    (output,) = answer["outputs"]
    assert (output["shape"], output["data"]) == ([2, 1], ["No", "No"])
    assert "'mars'" in answer["parameters"]["warnings"]
    assert answer["model_version"] == "1"


def test_a_large_compressed_request_is_answered_in_kind(numeric):
    X = customers(150_000, seed=2).select(NUMBERS).fill_null(40).to_numpy()
    request = {"inputs": [tensor(shape=X.shape, data=X.ravel().tolist())]}

    response = numeric.server.http.post(
        f"/v2/models/{numeric.name}/versions/live/infer",
        content=gzip.compress(json.dumps(request).encode(), 1),
        headers={"Content-Encoding": "gzip", "Accept-Encoding": "deflate"},
    )

    assert response.headers["content-encoding"] == "deflate"
    assert succeeded(response)["outputs"][0]["data"][-9:] == approx(
        numeric.predict(X[-9:].tolist())["predictions"], rel=1e-12
    )


@pytest.mark.parametrize(
    ("request_", "binary", "cause"),
    [
        ([], b"", "JSON object"),
        ({}, b"", "needs `inputs`"),
        ({"inputs": [tensor(shape=[2, 3])]}, b"", "3 values for the shape [2, 3]"),
        ({"inputs": [tensor(shape=[3, 1])]}, b"", "[rows, 3] in this order: 'income'"),
        ({"inputs": [tensor(shape=[-1, 3])]}, b"", "needs a `shape`"),
        (
            {"inputs": [tensor(shape=[2, 3], data=[[1, 2], [3, 4, 5, 6]])]},
            b"",
            "nested in the shape",
        ),
        ({"inputs": [tensor(datatype="FP128")]}, b"", "needs a `datatype`"),
        ({"inputs": [tensor(data=[1, "old", 3])]}, b"", "column 'age': 'old'"),
        ({"inputs": [tensor(name="age", shape=[3])]}, b"", "lacks 'income', 'years'"),
        ({"inputs": [tensor(), tensor()]}, b"", "repeats 'X'"),
        ({"inputs": [tensor()], "outputs": [{"name": "predict_proba"}]}, b"", "named 'predict'"),
        ({"inputs": [tensor()]}, b"abc", "last 3 bytes"),
        ({"inputs": [in_binary(24)]}, bytes(23), "23 bytes are left"),
        ({"inputs": [in_binary(23)]}, bytes(23), "not FP64 values"),
        ({"inputs": [in_binary(24)]}, struct.pack("3d", 1, np.inf, 1), "inf is not a number"),
        ({"inputs": [in_binary(5, datatype="BYTES")]}, b"\xff\xff\xff\xffa", "not BYTES values"),
        ({"inputs": [in_binary(5, datatype="BYTES")]}, b"\x01\0\0\0\xff", "UTF-8"),
    ],
)
def test_a_bad_request_is_refused_in_the_protocols_form(numeric, request_, binary, cause):
    response = infer(numeric, request_, binary)

    assert (response.status_code, response.headers["content-type"]) == (400, "application/json")
    assert cause in response.json()["error"]


def test_bad_framing_is_refused(numeric):
    def refusal(**headers):
        return infer(numeric, {"inputs": [tensor()]}, **headers).json()["error"]

    assert LENGTH in refusal(**{LENGTH: "9999"})
    assert LENGTH in refusal(**{LENGTH: "-1"})
    assert "not valid gzip" in refusal(**{"Content-Encoding": "gzip"})
    assert "'br' is unknown" in refusal(**{"Content-Encoding": "br"})
    bomb = numeric.server.http.post(
        f"/v2/models/{numeric.name}/infer",
        content=gzip.compress(bytes(70_000_000), 1),
        headers={"Content-Encoding": "gzip"},
    )
    assert bomb.status_code == 413


plain = (
    st.none()
    | st.booleans()
    | st.integers(-2, 30)
    | st.floats()
    | st.sampled_from(["", "BYTES", "age"])
)
values = st.recursive(
    plain,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["name", "binary_data_size", "binary_data", "content_type"]), inner
        )
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from([*tensor(), "parameters"]), values, max_size=2),
    st.dictionaries(st.sampled_from(["id", "inputs", "outputs", "parameters"]), values, max_size=1),
    st.binary(max_size=24),
)
def test_no_request_is_a_fault_of_the_server(numeric, own, outer, binary):
    one = in_binary(len(binary)) if binary else tensor()

    assert infer(numeric, {"inputs": [one | own]} | outer, binary).status_code in (200, 400)
