"""Turns some of Schemathesis's made-up requests towards what a stocked server really has."""

import json
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from typing import get_args

from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.params import Params
from fitserve.schemas.reports import PlotKind
from tests.support.data import varied
from tests.support.mutants import change_bytes, change_document, dump
from tests.support.server import succeeded
from tests.support.stock import REQUESTS, train_all

_TABLE = varied()
_SPARE = "spare"
_MOST_WAITED = 0.2
_VARIATIONS = [
    {"validation": {"method": "none"}},
    {"validation": {"folds": 2, "group": "customer_id"}},
    {"validation": {"fraction": 0.3, "time": "joined"}},
    {"where": [{"column": "age", "op": ">", "value": 30}], "description": "a\0b"},
    {"where": [{"column": "region", "op": "in", "value": ["west", None]}]},
    {"weight": "claims", "weight_type": "precision"},
    {"offset": "claims", "reference_levels": {"region": "west"}},
    {"types": {"age": "category"}, "tags": {"a": "b"}},
    {"costs": {"false_positive": 1, "false_negative": 5}},
]


class Steering:
    """Stocks the server: two versions of each model, kept predictions, outcomes and a job."""

    def __init__(self, server):
        self._params = {}
        self._server, self._versions = server, {one.name: one for one in train_all(server)}
        self._files = {name: version.export() for name, version in self._versions.items()}
        self._dataset = self._versions["churn"].job["dataset"]
        for name, version in self._versions.items():
            self._import(name, name)
            version.predict(_TABLE, ids=list(range(_TABLE.height)), keep_inputs=True)
            server.post(f"/metrics/{name}/outcomes", _outcomes(name, _TABLE.head(80)))
            server.put(f"/models/{name}/aliases/staging", {"version": 2})

    def steer(self, random, case):
        """Change a case in place. No deletion reaches the stock, and no request waits long."""
        operation, name = case.operation.definition.raw["operationId"], random.choice([*REQUESTS])
        path, query = case.path_parameters or {}, case.query or {}
        is_stock = path.get("name") in (*REQUESTS,) or path.get("id") == self._dataset
        if is_stock or random.random() < 0.85:
            real = self._spares(operation) if case.method == "DELETE" else self._names(random, name)
            path |= {key: real[key] for key in path if is_stock or random.random() < 0.95}
            if "id" in path and operation.endswith("_job"):
                path["id"] = self._versions[name].job["id"]
        if random.random() < 0.6:
            hour = datetime.now(UTC) + timedelta(hours=random.choice([-30, -1, 1]))
            query = {key: value for key, value in query.items() if random.random() < 0.3}
            query |= {key: hour.isoformat() for key in query.keys() & {"since"}}
            case.headers = {}
        if isinstance(wait := query.get("wait"), int | float) and _MOST_WAITED < wait <= 86_400:
            query["wait"] = _MOST_WAITED
        case.path_parameters, case.query = path, query
        made_up = case.body if isinstance(case.body, dict) and _is_json(case.body) else {}
        if operation == "train" and isinstance(params := made_up.get("params"), dict):
            self._params |= {key: params[key] for key in params if key not in Params.model_fields}
        if random.random() < 0.7 and (body := self._body(random, operation, name)):
            if isinstance(body, bytes):
                case.media_type = "application/octet-stream"
                case.body = change_bytes(random, body) if random.random() < 0.7 else body
                return
            body |= random.sample(
                [*made_up.items()], min(len(made_up), random.choice([0, 0, 1, 2]))
            )
            case.media_type = "application/json"
            case.body = dump(change_document(random, body) if random.random() < 0.35 else body)

    def _names(self, random, name):
        version = random.choice(["1", "2", "live", "latest", "staging"])
        return {
            "name": name,
            "model": random.choice([name, name, f"{name}@{version}"]),
            "version": version,
            "alias": random.choice(["live", "live", "staging", "other", "latest", "3"]),
            "id": self._dataset,
            "kind": random.choice(get_args(PlotKind)),
        }

    def _spares(self, operation):
        """Make something that can be deleted."""
        if operation == "delete_key":
            return self._server.post("/keys", {"name": _SPARE, "scope": "read"})
        if operation == "delete_dataset":
            return self._server.upload("spare,y\n1,2\n")
        version = self._import(_SPARE, "spend")
        if operation == "delete_alias":
            self._server.put(f"/models/{_SPARE}/aliases/{_SPARE}", {"version": version})
        return {"name": _SPARE, "version": str(version), "alias": _SPARE}

    def _import(self, name, source):
        response = self._server.http.post(f"/models/{name}/import", content=self._files[source])
        return succeeded(response)["version"]

    def _body(self, random, operation, name):
        """Return a body that this operation accepts for this model."""
        table = _TABLE.sample(random.choice([1, 2, 40]), seed=random.randrange(100))
        rows, dataset = table.to_dicts(), {"dataset": self._dataset}
        source = random.choice([dataset, {"rows": rows}])
        options = random.choice([{}, {"explain": True}, {"interval": 0.8}, {"top_k": 2}])
        kept = random.choice([{}, {"ids": list(range(len(rows))), "keep_inputs": True}])
        match operation:
            case "upload_dataset":
                return table.write_csv().encode()
            case "import_version":
                return self._files[name]
            case "train":
                return self._order(random, name) | source
            case "retrain":
                return source | {"promote": random.choice([None, "if_better"])}
            case "predict":
                return {"rows": rows} | options | kept
            case "predict_batch":
                return dataset | options | {"keep": ["customer_id"]}
            case "infer" | "infer_version":
                shared = {"shape": [len(rows)], "datatype": "BYTES"}
                inputs = [{"name": one.name, "data": one.to_list()} | shared for one in table]
                is_binary = random.random() < 0.3
                return {"inputs": inputs, "parameters": kept | {"binary_data_output": is_binary}}
            case "invoke":
                return {"dataframe_records": rows, "params": kept}
            case "report_on_rows":
                return source
            case "compare_versions":
                return source | {"versions": [1, "latest"]}
            case "report_on_predictions":
                shares = {"probabilities": (table["years"] / 2).to_list(), "classes": ["No", "Yes"]}
                return {"weights": table["years"].to_list()} | random.choice(
                    [
                        {"actual": table["churn"].to_list()} | shares,
                        {"actual": table["cost"].to_list(), "predicted": table["age"].to_list()},
                    ]
                )
            case "post_outcomes":
                return _outcomes(name, table) | {"weights": table["years"].to_list()}
            case "put_alias":
                return {"version": random.choice([1, 2])}
            case "put_traffic":
                return {"split": {"1": 0.5, "2": 0.5}, "shadow": [2]}
        return None

    def _order(self, random, name):
        order = deepcopy(REQUESTS[name]) | {"name": f"new-{name}"}
        if random.random() < 0.6:
            algorithm = random.choice(list(CHOICES))
            known = [key for key in CHOICES[algorithm].params.model_fields if key in self._params]
            params = {key: self._params[key] for key in random.sample(known, min(len(known), 2))}
            order |= {"algorithm": algorithm, "params": deepcopy(params)}
            order["params"] |= {"time_limit": 1} if algorithm == "auto" else {}
        return order | random.choice(_VARIATIONS)


def _outcomes(name, table):
    target = REQUESTS[name]["target"]
    actual = (
        table[target].to_list() if isinstance(target, str) else table[target].to_numpy().tolist()
    )
    return {"ids": list(range(table.height)), "actual": actual}


def _is_json(value):
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
