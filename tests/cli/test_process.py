"""What only a real process shows: terminals, signals, pipes and imports."""

import os
import pty
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from subprocess import PIPE

from tests.support.data import customers


@contextmanager
def on_a_terminal(fitserve, line):
    """Yield the process, and a function that reads its screen until a text or the end."""
    ours, theirs = pty.openpty()
    with fitserve.start(line, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)

        def read(until=None):
            seen = b""
            with suppress(OSError):
                while not (until and until.encode() in seen) and (more := os.read(ours, 4096)):
                    seen += more
            return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", seen.decode(errors="replace"))

        try:
            yield process, read
        finally:
            process.kill()
            os.close(ours)


def test_ctrl_c_cancels_the_job_that_the_bar_shows(fitserve, server, name):
    with on_a_terminal(fitserve, f"train customers.csv -n {name} -t churn") as (process, read):
        assert "Training" in read("Training")
        process.send_signal(signal.SIGINT)
        rest = read()
        assert process.wait() == 130

    (job,) = server.get("/jobs", model=name)["items"]
    assert job["status"] == "cancelled"
    assert f"Job {job['id']} is cancelled." in rest


def test_a_terminal_gets_the_first_rows_and_the_columns_that_fit(fitserve, churn):
    with on_a_terminal(fitserve, f"predict {churn.name} customers.csv --keep-all") as (_, read):
        lines = read().splitlines()

    start = next(at for at, line in enumerate(lines) if "probability_Yes" in line)
    rows = [line.split() for line in lines[start + 1 : start + 21]]
    expected = churn.predict(customers(300, seed=5).head(20))
    assert [row[-1] for row in rows] == [f"{p[1]:.4f}" for p in expected["probabilities"]]
    assert f"{churn.reference} predicted for 300 rows." in lines
    assert max(map(len, lines)) <= 80


def test_a_pipe_feeds_it_and_a_closed_one_ends_it_quietly(fitserve, churn):
    with fitserve.start(f"predict {churn.name} -", stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        process.stdin.write(customers(10_000).write_csv().encode())
        process.stdin.close()
        header = process.stdout.readline()
        process.stdout.close()

        assert (process.stderr.read(), process.wait()) == (b"", 141)
    assert header == b"prediction,probability_No,probability_Yes\n"


def test_help_loads_no_client_and_piped_predictions_no_table_library(fitserve, churn):
    script = f"""
import sys
from fitserve.cli.main import app
app(["train", "--help"], standalone_mode=False)
assert not {{"httpx", "fitserve.schemas"}} & set(sys.modules)
app(["predict", {churn.name!r}, "customers.csv"], standalone_mode=False)
assert not {{"polars", "numpy"}} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    assert "--target" in result.stdout
    assert "probability_Yes" in result.stdout
