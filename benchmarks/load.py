"""Load from wrk, with the server on one core and wrk on another (Linux)."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil

from tests.support.server import KEY, wait_until

SECONDS = int(os.environ.get("BENCHMARK_SECONDS", "3"))
CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, CLIENT_CORE = CORES[0], CORES[-1]
# Sends the bodies in turn, and counts the answers that are not one of the expected ones. A server
# that joins requests into batches may change a number's last digits.
_SCRIPT = """
local requests, expected, turn, threads = {}, {}, 0, {}
wrong = 0
local function read(name)
  local file = io.open(name, "rb"); local text = file:read("*a"); file:close(); return text
end
local function rounded(text) return (text:gsub("(%.%d%d%d%d%d%d)%d+", "%1")) end
function setup(thread) table.insert(threads, thread) end
function init(args)
  for at = 1, tonumber(args[1]) do
    requests[at] = wrk.format("POST", nil, nil, read("body" .. at))
    local answer = read("answer" .. at)
    expected[answer], expected[rounded(answer)] = true, true
  end
end
function request() turn = turn % #requests + 1; return requests[turn] end
function response(status, headers, body)
  if not (expected[body] or expected[rounded(body)]) then wrong = wrong + 1 end
end
function done(summary, latency)
  io.write(string.format("RESULT %f %f %f %f\\n", summary.requests, threads[1]:get("wrong"),
    summary.duration / 1e6, latency:percentile(50) / 1000))
end
"""


@dataclass(frozen=True)
class Result:
    rate: float
    """Correct answers a second."""
    median_ms: float
    count: float


def load(url, bodies, connections, check=None, headers=None, core=CLIENT_CORE, is_alone=True):
    """`check` gets the responses to the bodies, which every answer under load must then equal."""
    headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"} | (
        headers or {}
    )
    with httpx.Client(headers=headers, trust_env=False, timeout=120) as client:
        del client.headers["accept-encoding"]
        responses = [client.post(url, content=body).raise_for_status() for body in bodies]
    if check:
        check(responses)
    command = ["taskset", "-c", str(core), "wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s"]
    command += [f"-H{name}: {value}" for name, value in headers.items()]
    with TemporaryDirectory() as folder:
        Path(folder, "script.lua").write_text(_SCRIPT)
        for number, response in enumerate(responses, 1):
            Path(folder, f"body{number}").write_bytes(response.request.content)
            Path(folder, f"answer{number}").write_bytes(response.content)
        command += ["--timeout=60s", "-s", "script.lua", url, "--", str(len(bodies))]
        output = subprocess.check_output(command, cwd=folder, text=True)
    # What wrk left unanswered must not run on into the next measurement.
    wait_until(lambda: not is_alone or psutil.cpu_percent(0.2, percpu=True)[SERVER_CORE] < 30)
    count, wrong, seconds, median = map(float, re.search("RESULT (.*)", output)[1].split())
    assert wrong <= count / 1000, output
    return Result((count - wrong) / seconds, median, count)


def pin(pid, cores):
    """Keep a process, with all its threads and descendants, on these cores."""
    first = psutil.Process(pid)
    for process in [first, *first.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess, ProcessLookupError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, cores)
