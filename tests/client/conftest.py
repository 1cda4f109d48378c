import httpx
import pytest

from fitserve import Client
from tests.support.data import FEATURES, customers
from tests.support.server import KEY, UNVALIDATED


class Wire(httpx.BaseTransport):
    """Stands between a client and the real server, to record requests and to meddle."""

    def __init__(self, real):
        self.real, self.requests, self.pauses = real, [], []
        self.meddle = lambda request: None
        """May answer in the server's place, or raise."""

    def handle_request(self, request):
        self.requests.append(request)
        return self.meddle(request) or self.real.handle_request(request)

    def sent_to(self, ending):
        return [one for one in self.requests if one.url.path.endswith(ending)]

    def lose_the_first_answer_to(self, ending):
        def meddle(request):
            if self.sent_to(ending) == [request]:
                self.real.handle_request(request).read()
                raise httpx.ReadError("Connection reset by peer")

        self.meddle = meddle

    def close(self):
        self.real.close()


@pytest.fixture
def client(server):
    with Client(server.url, KEY) as opened:
        yield opened


@pytest.fixture
def wire(client, monkeypatch):
    client._http._transport = wire = Wire(client._http._transport)
    monkeypatch.setattr("fitserve.client.connection.sleep", wire.pauses.append)
    return wire


@pytest.fixture
def pair(client, name):
    """The name of a model with two versions that differ, of which the first is live."""
    fields = {"target": "churn", "features": FEATURES, "validation": UNVALIDATED}
    for algorithm in ("logistic", "tree"):
        client.train(customers(200), name=name, algorithm=algorithm, **fields)
    return name
