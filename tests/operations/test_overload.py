"""Past its limits the service refuses, and goes on answering the rest."""

import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from http.client import HTTPResponse

import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import KEY, UNVALIDATED, Command, Server, refusal, wait_until

pytestmark = pytest.mark.one_backend

QUICK = {"target": "spend", "algorithm": "linear", "features": FEATURES, "validation": UNVALIDATED}
ROW = [61_000, 40, "west"]
LIMITS = {"max_connections": 20, "max_requests": 4, "max_bytes_in_flight": 3_000_000}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    with Server(
        folder, "--no-worker", **LIMITS, max_queued_jobs=2, client_timeout_seconds=1.5
    ) as server:
        with Command(folder, "worker"):
            server.train(customers(), name="m", **QUICK).predict([ROW])
        yield server
        assert '"event": "fault"' not in server.output


def connect(server, text=""):
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30)
    connection.sendall(text.encode())
    return connection


def head(length, method="POST", path="/predict/m"):
    fields = f"Authorization: Bearer {KEY}\r\nContent-Length: {length}"
    return f"{method} {path} HTTP/1.1\r\n{fields}\r\n\r\n"


def receive(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, response.getheader("retry-after"), json.loads(response.read())


def predicts(server, rows=1):
    return server.http.post("/predict/m", json={"rows": [ROW] * rows}).is_success


def test_a_full_queue_and_waiting_callers_are_refused_and_predictions_go_on(small):
    body = QUICK | {"name": "m", "dataset": small.upload(customers())["id"]}

    def submit(key):
        return small.http.post("/models", json=body, headers={"Idempotency-Key": key})

    def is_refused(path):
        return small.http.get(path).status_code == 503

    first, _, third = map(submit, "abc")
    assert "FITSERVE_MAX_QUEUED_JOBS" in refusal(third, 503)
    assert third.headers["retry-after"]
    assert submit("a").json()["id"] == first.json()["id"]
    assert len(small.get("/jobs", status="queued")["items"]) == 2

    with ExitStack() as stack:
        request = head(0, "GET", f"{first.headers['location']}?wait=99")
        wait_until(lambda: stack.enter_context(connect(small, request)) and is_refused("/models"))
        assert predicts(small, 5000)
        assert small.get("/ready")
    wait_until(lambda: small.http.get("/models").is_success)


def test_large_bodies_are_bounded_and_one_that_stalls_is_dropped(small):
    with connect(small, head(2_900_000) + " " * 600_000) as stalled:
        wait_until(lambda: not predicts(small, 50_000))
        with connect(small, head(1_000_000) + " " * 600_000) as second:
            status, retry, problem = receive(second)
        assert (status, retry, problem["code"]) == (503, "5", "overloaded")
        assert predicts(small)

        assert receive(stalled)[0] == 408
        assert stalled.recv(1) == b""
    wait_until(lambda: predicts(small, 50_000))


def test_a_slow_or_endless_head_is_refused_without_a_key(small):
    with connect(small, "GET /health HTTP/1.1\r\nA: ") as slow:
        assert receive(slow)[2]["code"] == "too_slow"
    chunked = "POST /x HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n"
    for start in ("GET /", "GET /health HTTP/1.1\r\nA: ", f"{chunked}A: "):
        with connect(small, start) as endless, pytest.raises(ConnectionError):
            endless.sendall(b"a" * 50_000_000)


def test_a_client_that_does_not_read_its_answer_is_dropped(small):
    body = json.dumps({"rows": [ROW] * 60_000, "explain": True})
    with connect(small, head(len(body)) + body) as deaf:
        deaf.recv(1, socket.MSG_PEEK)
        assert not predicts(small, 50_000)

        wait_until(lambda: predicts(small, 50_000))

        with suppress(ConnectionError), deaf.makefile("rb") as answer:
            assert not answer.read().endswith(b'"warnings":[]}')


def test_connections_are_bounded(small):
    with ExitStack() as stack:
        last = [stack.enter_context(connect(small)) for _ in range(25)][-1]
        assert receive(last)[:2] == (503, "5")
        assert predicts(small)


def test_logs_are_json_with_ids_and_without_keys_or_rows(server, name):
    table = customers().with_columns(region=customers()["region"].replace("west", "Xanadu"))
    body = QUICK | {"name": name, "rows": table.to_dicts()}

    response = server.http.post("/models?wait=100", json=body, headers={"X-Request-ID": "r-17"})
    for given in ("r-18", "r-19", '"}{'):
        asked = {"json": {"rows": [[1, 2, "Xanadu"]]}, "headers": {"X-Request-ID": given}}
        answer = server.http.post(f"/predict/{name}?ids=Xanadu", **asked)
        assert (answer.headers.get("x-request-id") == given) == given.startswith("r")
    refused = server.http.post(f"/predict/{name}", json={"rows": [["Xanadu", 2, 3]]})

    assert response.headers["x-request-id"] == "r-17"
    assert len(refused.headers["x-request-id"]) == 16
    entries = [json.loads(line) for line in server.output.splitlines() if line.startswith("{")]
    job = response.json()["id"]
    assert [one["event"] for one in entries if one.get("request") == "r-17"] == [
        "job accepted",
        "request",
    ]
    events = {one["event"] for one in entries if one.get("job") == job}
    assert events == {"job accepted", "job started", "job succeeded"}
    assert "Xanadu" not in server.output
    assert KEY not in server.output


def test_a_fault_is_logged_with_its_place_but_not_its_values():
    code = """
import logging, warnings
from fitserve.logs import configure_logs, log_fault
configure_logs()
try:
    float("udanaX"[::-1])
except ValueError as error:
    log_fault(error)
    logging.getLogger("library").exception("failed")
warnings.warn("careful")
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr

    ours, theirs, warning = map(json.loads, output.splitlines())
    assert all(
        "line 6" in one["exception"] and "ValueError" in one["exception"] for one in (ours, theirs)
    )
    assert "careful" in warning["event"]
    assert "Xanadu" not in output


def test_sigterm_ends_each_busy_connection_with_a_whole_answer_and_frees_waiters(small):
    body = json.dumps({"rows": [ROW]})
    job = small.submit(customers(), wait=0, **QUICK)
    job = job.json() if job.is_success else small.get("/jobs", status="queued")["items"][0]
    counts = [0] * 4

    def keep_asking(place):
        with connect(small) as connection:
            while True:
                connection.sendall((head(len(body)) + body).encode())
                with HTTPResponse(connection) as response:
                    response.begin()
                    assert json.loads(response.read())["version"] == 1
                counts[place] += 1
                if response.will_close:
                    return

    with (
        connect(small, head(0, "GET", f"/jobs/{job['id']}?wait=999")) as waiter,
        ThreadPoolExecutor() as pool,
    ):
        load = pool.map(keep_asking, range(4))
        wait_until(lambda: min(counts) > 20)
        small.process.send_signal(signal.SIGTERM)

        assert list(load) == [None] * 4
        assert receive(waiter)[2]["status"] == "queued"
    assert small.process.wait(60) == 0
