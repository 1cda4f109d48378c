"""A short, seeded run of Schemathesis. `benchmarks/contract.py` makes long ones."""

from collections import Counter

from tests.support.server import Server


def test_no_request_meets_a_fault_or_an_answer_off_the_schema(tmp_path):
    # Schemathesis is slow to import, which a run of other tests should not wait for.
    from tests.support.contract import LIMITS, check_contract

    with Server(tmp_path, **LIMITS) as server:
        found = check_contract(server, seed=0, examples=2)
        paths = server.get("/openapi.json")["paths"]

    assert not found.faults, "\n\n".join(found.faults)
    assert len(found.statuses) == sum(map(len, paths.values()))
    total = sum(found.statuses.values(), Counter())
    assert min(total[200], total[422]) > total.total() / 10
