"""Single-row requests under wrk, with the server on one core and wrk on another (Linux)."""

import json
import os
import re
import subprocess
from pathlib import Path

import psutil

from benchmarks.harness import header, numeric_table, row, warm_server
from tests.support.server import KEY, UNVALIDATED

SECONDS = 8
MODELS = {
    "logistic": {},
    "forest": {"trees": 100, "min_samples_leaf": 5},
    "boosting": {"trees": 300, "max_leaves": 31, "early_stopping": False},
    "svm": {},
    "neural_net": {},
}
# Sends the bodies in turn, and counts the answers that are not one of the expected ones.
SCRIPT = """
local requests, expected, turn, threads = {}, {}, 0, {}
wrong = 0
function setup(thread) table.insert(threads, thread) end
function init(args)
  for body in io.lines(args[1]) do table.insert(requests, wrk.format("POST", nil, nil, body)) end
  for answer in io.lines(args[2]) do expected[answer] = true end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function response(status, headers, body) if not expected[body] then wrong = wrong + 1 end end
function done(summary, latency)
  io.write(string.format("RESULT %f %f %d\\n", summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, threads[1]:get("wrong") + summary.errors.timeout))
end
"""


def load(server, path, bodies, connections, core):
    """Return the requests a second and the median milliseconds."""
    answers = [server.http.post(path, content=body).raise_for_status().text for body in bodies]
    files = {"script.lua": SCRIPT, "bodies": "\n".join(bodies), "answers": "\n".join(answers)}
    for name, text in files.items():
        Path(server.folder, name).write_text(text)
    command = ["taskset", "-c", str(core), "wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s"]
    command += ["-H", f"Authorization: Bearer {KEY}", "-s", "script.lua", server.url + path]
    output = subprocess.check_output(
        [*command, "--", "bodies", "answers"], cwd=server.folder, text=True
    )
    rate, median, wrong = map(float, re.search("RESULT (.*)", output)[1].split())
    assert not wrong, output
    return rate, median


def main():
    server_core, client_core = sorted(os.sched_getaffinity(0))[:2]
    table = numeric_table(30_000).drop("y")
    new = numeric_table(1000, seed=1).drop("y", "label")
    singles = [json.dumps({"rows": [record]}) for record in new.to_dicts()]
    batches = [json.dumps({"rows": new.sample(fraction=1, shuffle=True).rows()}) for _ in range(4)]
    with warm_server() as server:
        versions = {
            name: server.train(
                table, target="label", algorithm=name, params=params, validation=UNVALIDATED
            )
            for name, params in MODELS.items()
        }
        for thread in psutil.Process(server.process.pid).threads():
            os.sched_setaffinity(thread.id, {server_core})
        header("algorithm", "requests a second", "median ms", "rows a second in batches")
        for name, version in versions.items():
            path = f"/predict/{version.name}"
            rate = load(server, path, singles, 32, client_core)[0]
            median = load(server, path, singles, 1, client_core)[1]
            batch_rate = load(server, path, batches, 2, client_core)[0]
            row(f"`{name}`", f"{rate:,.0f}", f"{median:.2f}", f"{round(batch_rate) * len(new):,}")


if __name__ == "__main__":
    main()
