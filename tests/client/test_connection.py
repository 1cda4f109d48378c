"""Where the key goes, and what is tried again."""

import shutil
import socket
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest

from fitserve import Client
from fitserve.client import Unreachable
from fitserve.errors import InvalidRequest, NotFound, RateLimited, Unauthorized
from fitserve.settings import Settings
from tests.support.data import FEATURES, customers
from tests.support.postgres import require
from tests.support.server import KEY, UNVALIDATED


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder, with nothing in the environment."""
    for name in ("URL", "API_KEY", "DATA_DIR"):
        monkeypatch.delenv(f"FITSERVE_{name}", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def closed_url():
    """A port of our own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def problem(status, code, **headers):
    body = {"title": "", "status": status, "code": code, "detail": "Not now."}
    return httpx.Response(
        status, json=body, headers={k.replace("_", "-"): v for k, v in headers.items()}
    )


def keep_the_key():
    Settings().folder()
    Settings().key_file.write_text(f"{KEY}\n")


def test_the_local_key_is_found_and_goes_past_any_proxy(server, folder, closed_url, monkeypatch):
    keep_the_key()
    monkeypatch.setenv("FITSERVE_URL", server.url)
    for name in ("http_proxy", "all_proxy"):
        monkeypatch.setenv(name, closed_url)
    monkeypatch.setenv("no_proxy", "")

    with Client(retries=0) as client:
        assert client.jobs(model="none-such") == []
        assert KEY not in repr(client) + repr(vars(client))


@pytest.mark.parametrize(
    "host",
    ["example.invalid", "127.0.0.1.invalid", "localhost.invalid", "192.0.2.1", "[2001:db8::1]"],
)
def test_the_local_key_is_for_no_other_machine(folder, host):
    keep_the_key()

    with pytest.raises(Unauthorized, match="only ever sent to this machine"):
        Client(f"https://{host}")


def test_with_no_key_nothing_is_created(folder, closed_url):
    with pytest.raises(Unauthorized, match="FITSERVE_API_KEY is not set"):
        Client(closed_url)

    assert list(folder.iterdir()) == []


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("{}", "sec\nret"),
        ("{}", "secré"),
        ("http://me:sec@example.invalid", KEY),
        ("sec:8000", KEY),
    ],
)
def test_a_bad_key_or_url_is_refused_unshown(closed_url, url, key):
    with pytest.raises((Unauthorized, InvalidRequest)) as caught:
        Client(url.format(closed_url), key)

    assert "sec" not in str(caught.value)


@pytest.fixture
def tls_url(folder):
    """A server that lists nothing, under a certificate that signs itself: `own.crt`."""

    class Empty(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"items": [], "next": null}')

    options = "req -x509 -newkey rsa:2048 -nodes -keyout own.key -out own.crt -subj /CN=own"
    options += " -addext subjectAltName=IP:127.0.0.1"
    openssl = require(shutil.which("openssl"), "OpenSSL")
    subprocess.run([openssl, *options.split()], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("own.crt", "own.key")
    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever).start()
        yield f"https://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_ssl_cert_file_holds_on_this_machine_too(tls_url, monkeypatch):
    with Client(tls_url, KEY, retries=0) as client, pytest.raises(Unreachable, match="certificate"):
        client.jobs()

    monkeypatch.setenv("SSL_CERT_FILE", "own.crt")
    with Client(tls_url, KEY, retries=0) as client:
        assert client.jobs() == []


@pytest.mark.parametrize("key", ["clé", "line\n", "spaced "])
def test_an_idempotency_key_that_no_header_can_hold_is_refused(client, wire, name, key):
    with pytest.raises(InvalidRequest, match="printable ASCII"):
        client.train(customers(50), name=name, target="churn", idempotency_key=key)

    assert wire.sent_to("/models") == []


def test_more_names_than_a_url_holds_are_refused(client, spend):
    names = [f"column number {n}" for n in range(5000)]

    with pytest.raises(InvalidRequest, match="too long for a URL"):
        client.predict(spend.name, customers(5).write_csv().encode(), keep=names)


def test_a_server_that_is_down_is_named(closed_url):
    with Client(closed_url, KEY, retries=0) as client, pytest.raises(Unreachable) as caught:
        client.models()

    assert str(caught.value).startswith(f"Cannot reach {closed_url}: Connection refused.")


def test_a_refusal_is_the_servers_and_is_not_repeated(client, wire, server):
    with pytest.raises(NotFound) as caught:
        client.model("none-such")

    assert str(caught.value) == server.http.get("/models/none-such").json()["detail"]
    assert len(wire.requests) == 1


@pytest.mark.parametrize("reference", ["churn@", "churn@..", "churn@1/..", "churn", "..@1"])
def test_a_slip_in_a_version_cannot_delete_its_model(client, wire, reference):
    with pytest.raises(InvalidRequest):
        client.delete_version(reference)

    assert wire.requests == []


@pytest.mark.parametrize("ending", ["/datasets", "/models"])
def test_a_lost_answer_trains_one_version(client, wire, name, ending):
    wire.lose_the_first_answer_to(ending)

    fields = {"target": "spend", "algorithm": "linear", "features": FEATURES}
    job = client.train(customers(100), name=name, validation=UNVALIDATED, **fields)

    assert len(wire.sent_to(ending)) == 2
    assert client.jobs(model=name) == [job]


def test_what_may_have_been_applied_is_not_repeated(client, wire, server, pair):
    client.promote(f"{pair}@2")
    client.promote(f"{pair}@1", threshold=0.3)

    for ending, call in {
        "/rollback": lambda: client.rollback(pair),
        "/keys": lambda: client.create_key(pair, "read"),
    }.items():
        wire.lose_the_first_answer_to(ending)
        with pytest.raises(Unreachable, match="may have been carried out"):
            call()

    assert client.model(pair).aliases == {"live": 2}
    assert [key["name"] for key in server.get("/keys")["items"]].count(pair) == 1


@pytest.mark.parametrize(
    ("answer", "is_repeated"),
    [
        (problem(429, "rate_limited"), True),
        (problem(503, "overloaded"), True),
        (problem(503, "unavailable"), False),
        (httpx.Response(504, text="<html>"), False),
    ],
)
def test_a_rollback_is_repeated_only_if_it_was_turned_away(client, wire, answer, is_repeated):
    wire.meddle = lambda request: answer

    with pytest.raises(Exception, match=r"Not now|HTTP 504"):
        client.rollback("any")

    assert len(wire.requests) == (5 if is_repeated else 1)


def test_retry_after_is_honoured_up_to_a_minute(client, wire):
    later = format_datetime(datetime.now(UTC) + timedelta(seconds=59), usegmt=True)
    answers = [problem(429, "rate_limited", retry_after=one) for one in ("7", later, "900")]
    wire.meddle = lambda request: answers.pop(0)

    with pytest.raises(RateLimited) as caught:
        client.models()

    assert wire.pauses[0] == 7
    assert 1 < wire.pauses[1] <= 59
    assert (len(wire.pauses), caught.value.retry_seconds) == (2, 900)


def test_a_page_that_is_not_fitserves_is_named(client, wire):
    wire.meddle = lambda request: httpx.Response(200, text="<html>")

    for call in client.models, lambda: client.predict("any", {"x": 1}):
        with pytest.raises(Unreachable, match="is not fitserve"):
            call()


def test_a_broken_download_leaves_the_old_file(client, wire, tmp_path):
    def pieces():
        yield b"half"
        raise httpx.ReadError("Connection reset by peer")

    (path := tmp_path / "old").write_text("old")
    wire.meddle = lambda request: httpx.Response(200, content=pieces())

    with pytest.raises(Unreachable):
        client.export("any", path)

    assert [one.read_text() for one in tmp_path.iterdir()] == ["old"]
