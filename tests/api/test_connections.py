"""The short way to a prediction must behave as HTTP does, and count as the long way does."""

import json
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPResponse

import httpx
import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import KEY, UNVALIDATED, Server, refusal, wait_until

BODY = json.dumps({"rows": [[61_000, 40, "west"]]})
QUICK = {"target": "spend", "algorithm": "linear", "features": FEATURES, "validation": UNVALIDATED}


def request(name, body=BODY, more="", version="1.1"):
    head = (
        f"POST /predict/{name} HTTP/{version}\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n{more}"
    )
    length = "" if "chunked" in more else f"Content-Length: {len(body)}\r\n"
    return f"{head}{length}\r\n{body}".encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 30)


def receive(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return json.loads(response.read())


def figures_if_up(server):
    with suppress(httpx.TransportError):
        return server.figures()


def test_a_request_may_come_in_pieces_in_chunks_or_after_a_continue(server, spend):
    expected = spend.predict(json.loads(BODY)["rows"])
    chunks = "".join(f"{len(part):x}\r\n{part}\r\n" for part in (BODY[:9], BODY[9:], ""))
    padded = BODY + " " * 600_000

    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in request(spend.reference):
            connection.send(bytes([byte]))
        assert receive(connection) == expected
        for whole in (
            request(spend.reference.replace("@", "%40"), chunks, "Transfer-Encoding: chunked\r\n"),
            request(spend.reference, padded),
            request(spend.reference, more="Expect: 100-continue\r\n"),
        ):
            connection.sendall(whole)
            assert receive(connection) == expected


@pytest.mark.parametrize("last", [{"more": "Connection: close\r\n"}, {"version": "1.0"}])
def test_pipelined_answers_keep_their_order_and_the_last_closes(server, spend, last):
    spend.predict(json.loads(BODY)["rows"])
    names = [spend.reference, "absent", spend.reference]

    with connect(server) as connection:
        connection.sendall(b"".join(map(request, names)) + request(spend.reference, **last))
        answers = connection.makefile().read()
    with connect(server) as connection:
        connection.sendall(request(spend.reference, **last))
        assert "connection: close" in connection.makefile().read()

    assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200", "404", "200", "200"]


def test_a_loaded_version_still_needs_the_key(server, spend):
    spend.predict(json.loads(BODY)["rows"])

    for key in ("", "Bearer wrong", f"Basic {KEY}"):
        path, headers = f"/predict/{spend.reference}", {"Authorization": key}
        assert refusal(server.http.post(path, content=BODY, headers=headers), 401)


def test_a_request_that_has_begun_survives_a_shutdown(tmp_path):
    with Server(tmp_path) as server, connect(server) as connection, connect(server) as idle:
        whole = request(server.train(customers(), **QUICK).name)
        for one in (connection, idle):
            one.sendall(whole)
            expected = receive(one)
        connection.sendall(whole[:-5])
        server.get("/health")

        server.process.send_signal(signal.SIGTERM)
        assert idle.recv(1) == b""
        connection.sendall(whole[-5:])

        assert receive(connection) == expected
        server.process.wait(60)


def test_a_killed_helper_costs_one_request_at_the_most(tmp_path):
    with Server(tmp_path) as server:
        version, rows = server.train(customers(), **QUICK), customers(30_000).select(FEATURES)
        expected = version.predict(rows)
        (helper,) = (one for one in server.descendants() if one.nice() % 10 == 5)

        helper.kill()

        assert version.ask(rows).status_code in (200, 503)
        assert version.predict(rows) == expected


def test_figures_are_exact_across_processes_and_outlive_them(tmp_path):
    with Server(tmp_path, "--workers", "2") as server:
        server.train(customers(), name="m", **QUICK)

        def ask(number):
            path, rows = "/predict/m", [[61_000, 40, "west"]] * (2 if number % 10 else 0)
            with httpx.Client(
                base_url=server.url, headers=server.http.headers, trust_env=False, verify=False
            ) as client:
                client.post(path if number else "/predict/absent", json={"rows": rows})

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, range(200)))
        before = server.figures()
        port = int(server.url.rpartition(":")[2])
        serving = [
            one
            for one in server.descendants()
            if any(c.laddr.port == port for c in one.net_connections())
        ]
        serving[0].kill()

        after = wait_until(lambda: figures_if_up(server))

    counts = [key for key in before if key[0].startswith(("fitserve_request", "fitserve_rows"))]
    assert [after[key] for key in counts] == [before[key] for key in counts]
    assert len(serving) == 2
    assert before["fitserve_requests_total", "m", "1", "200"] == 180
    assert before["fitserve_requests_total", "m", "1", "422"] == 19
    assert before["fitserve_requests_total", "", "", "404"] == 1
    assert before["fitserve_rows_total", "m", "1"] == 360
    assert before["fitserve_request_duration_seconds_bucket", "m", "1", "+Inf"] == 199
    assert before["fitserve_request_duration_seconds_sum", "m", "1"] > 0


def test_the_queues_depth_is_the_jobs_that_wait(tmp_path):
    with Server(tmp_path, "--no-worker") as server:
        jobs = [server.submit(customers(), wait=0, **QUICK).json() for _ in range(3)]
        server.post(f"/jobs/{jobs[0]['id']}/cancel")

        assert server.figures()["fitserve_queue_depth",] == 2


def test_versions_past_the_budget_are_evicted_and_loaded_again(tmp_path):
    with Server(tmp_path, model_cache_bytes=70_000) as server:
        versions = [server.train(customers(seed=seed), **QUICK) for seed in range(5)]

        first, second = ([one.predict(customers(1)) for one in versions] for _ in range(2))

        assert first == second
        assert len({answer["predictions"][0] for answer in first}) == 5
        assert server.figures()["fitserve_loaded_versions",] == 2
