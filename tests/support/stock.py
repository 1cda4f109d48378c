"""Fills a server with models of several kinds, for fuzzers to reach real code through."""

from tests.support.data import FEATURES, varied

_NUMBERS = ["income", "age", "years"]
_QUICK = {"validation": {"method": "holdout"}}
REQUESTS = {
    "churn": {"target": "churn", "algorithm": "logistic", "features": FEATURES},
    "spend": {"target": ["spend", "cost"], "algorithm": "linear", "features": _NUMBERS},
    "tier": {"target": "tier", "algorithm": "forest", "params": {"trees": 3}}
    | {"features": [*FEATURES, "joined", "note"], "types": {"note": "text"}},
    "claims": {"target": "claims", "algorithm": "glm", "params": {"family": "poisson"}}
    | {"features": ["income", "age"], "exposure": "years"},
}


def train_all(server, prefix=""):
    table = varied()
    return [server.train(table, name=prefix + k, **_QUICK, **v) for k, v in REQUESTS.items()]
