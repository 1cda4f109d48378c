"""Asks a model through a real client, and prints what the client made of the answers.

Runs in the clients' environment: `ask.py CLIENT URL KEY MODEL`, with columns as JSON on stdin.
"""

import asyncio
import json
import sys

import numpy as np

client_name, url, key, model = sys.argv[1:]
headers = {"Authorization": f"Bearer {key}"}
columns = {
    name: np.array(values, dtype=object if isinstance(values[0], str) else np.float64)
    for name, values in json.load(sys.stdin).items()
}


def datatype(column):
    return "BYTES" if column.dtype == object else "FP64"


def plain(labels, probabilities):
    return [[v.decode() if isinstance(v, bytes) else v for v in labels], probabilities.tolist()]


def ask_triton():
    from tritonclient import http

    client = http.InferenceServerClient(url.removeprefix("http://"))

    def infer(is_binary, name=model, **options):
        inputs = [
            http.InferInput(own, [len(column)], datatype(column)).set_data_from_numpy(
                column, is_binary
            )
            for own, column in columns.items()
        ]
        result = client.infer(name, inputs, headers=dict(headers), **options)
        return plain(result.as_numpy("predict"), result.as_numpy("predict_proba"))

    mixed = [
        http.InferRequestedOutput("predict_proba"),
        http.InferRequestedOutput("predict", False),
    ]
    answers = [infer(True), infer(False), infer(True, model_version="1", outputs=mixed, priority=1)]
    answers += [
        infer(is_binary, request_compression_algorithm=name, response_compression_algorithm=name)
        for name in ("gzip", "deflate")
        for is_binary in (True, False)
    ]
    try:
        infer(True, "absent")
    except http.InferenceServerException as error:
        refusal = error.message()
    assert client.get_server_metadata(headers)["extensions"] == ["binary_tensor_data"]
    assert [one["name"] for one in client.get_model_metadata(model, "1", headers)["inputs"]] == [
        *columns
    ]
    checks = client.is_server_live(), client.is_server_ready()
    checks += (
        client.is_model_ready(model, "", headers),
        client.is_model_ready("absent", "", headers),
    )
    return answers, refusal, checks


async def ask_kserve():
    import httpx
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

    client = InferenceRESTClient(RESTConfig(protocol="v2", retries=0))

    async def infer(is_binary, name=model):
        inputs = [
            InferInput(own, [len(column)], datatype(column)) for own, column in columns.items()
        ]
        for one, column in zip(inputs, columns.values(), strict=True):
            one.set_data_from_numpy(column, is_binary)
        request = InferRequest(name, inputs, "7", parameters={"binary_data_output": is_binary})
        result = await client.infer(url, request, name, headers=dict(headers))
        assert (result.id, result.model_name) == ("7", name)
        return plain(*(output.as_numpy() for output in result.outputs))

    answers = [await infer(True), await infer(False)]
    try:
        await infer(True, "absent")
    except httpx.HTTPStatusError as error:
        refusal = str(error)
    checks = [await client.is_server_live(url), await client.is_server_ready(url)]
    checks += [await client.is_model_ready(url, name, headers) for name in (model, "absent")]
    return answers, refusal, checks


print(json.dumps(ask_triton() if client_name == "triton" else asyncio.run(ask_kserve())))
