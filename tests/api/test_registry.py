from concurrent.futures import ThreadPoolExecutor

from tests.support.data import customers
from tests.support.server import UNVALIDATED, refusal

ROWS = {"rows": customers(1).to_dicts()}


def train(server, name, **fields):
    fields |= {"target": "spend", "algorithm": "linear", "validation": UNVALIDATED}
    return server.train(customers(50), name=name, **fields)


def answering(server, reference):
    return server.post(f"/predict/{reference}", ROWS)["version"]


def test_only_the_first_version_goes_live_unless_asked(server, name):
    first = train(server, name)
    assert answering(server, name) == answering(server, f"{name}@latest") == 1

    second = train(server, name)
    assert (answering(server, name), answering(server, f"{name}@latest")) == (1, 2)

    third = train(server, name, promote=True)
    assert (answering(server, name), answering(server, f"{name}@2")) == (3, 2)
    assert [one.job["promoted"] for one in (first, second, third)] == [True, False, True]
    assert server.get(first.path) == first.details | {"aliases": []}


def test_an_alias_moves_at_once_and_the_move_is_recorded(server, name):
    train(server, name, promote=False)
    train(server, name)
    assert "no alias 'live'" in refusal(server.http.post(f"/predict/{name}", json=ROWS), 404)

    for version in (2, 1):
        assert server.http.put(f"/models/{name}/aliases/live", json={"version": version}).is_success
        assert answering(server, name) == version

    history = server.get(f"/models/{name}/history")["items"]
    assert [(move["previous"], move["version"]) for move in history] == [(2, 1), (None, 2)]
    assert server.get(f"/models/{name}")["aliases"] == {"live": 1}
    assert server.get(f"/models/{name}/versions/live")["version"] == 1
    assert "no version 7" in refusal(
        server.http.put(f"/models/{name}/aliases/live", json={"version": 7}), 404
    )
    assert "names a version" in refusal(
        server.http.put(f"/models/{name}/aliases/latest", json={"version": 1})
    )


def test_a_number_is_never_used_again(server, name):
    first, second = train(server, name), train(server, name)
    assert answering(server, second.reference) == 2

    assert "alias 'live'" in refusal(server.http.delete(first.path), 409)
    assert server.http.delete(second.path).status_code == 204
    assert refusal(second.ask(ROWS["rows"]), 404)
    assert train(server, name).job["version"] == 3

    assert server.http.delete(f"/models/{name}").status_code == 204
    assert refusal(server.http.post(f"/predict/{name}", json=ROWS), 404)
    assert train(server, name).job["version"] == answering(server, name) == 4


def test_jobs_that_end_together_get_their_own_numbers(server, name):
    with ThreadPoolExecutor(6) as pool:
        jobs = [version.job for version in pool.map(lambda _: train(server, name), range(6))]

    assert sorted(job["version"] for job in jobs) == [1, 2, 3, 4, 5, 6]
    assert [job["version"] for job in jobs if job["promoted"]] == [1]
    assert [one["version"] for one in server.get(f"/models/{name}/versions")["items"]] == [
        6,
        5,
        4,
        3,
        2,
        1,
    ]
