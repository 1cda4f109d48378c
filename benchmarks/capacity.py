"""What a service carries: tables as bodies, heavy work beside single rows, and many models."""

import json
import socket
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import psutil
from threadpoolctl import threadpool_limits

from benchmarks import peers
from benchmarks.cases import HEADLINE, Case
from benchmarks.harness import (
    header,
    load_artifact,
    numeric_table,
    peak_memory,
    row,
    timed,
    timed_job,
    warm_server,
)
from benchmarks.load import CORES, SERVER_CORE, load, pin
from tests.support.data import FEATURES, customers
from tests.support.server import KEY, UNVALIDATED, Server

ARROW = "application/vnd.apache.arrow.stream"


def features(rows):
    return numeric_table(rows, seed=1).drop("y", "label")


def as_arrow(table):
    return table.write_ipc_stream(None).getvalue()


def tables_as_bodies(server):
    header("ms a request", "rows", "scorer", "transfer", "Arrow", "over their sum", "CSV")
    pin(server.process.pid, {SERVER_CORE})
    with peers.BARE.serve(server.folder) as bare_url:
        for case in HEADLINE:
            artifact, url = load_artifact(server, case.name), f"{server.url}/predict/{case.name}"
            for table in map(features, (1000, 100_000)):
                X, sizes = table.to_numpy(order="c"), []
                with threadpool_limits(1):
                    scorer = 1000 * min(timed(artifact.predict, X)[0] for _ in range(9))
                arrow, csv = (
                    load(
                        url,
                        [body],
                        1,
                        lambda responses, sizes=sizes: sizes.append(len(responses[0].content)),
                        {"Content-Type": kind, "Accept": kind},
                    ).median_ms
                    for kind, body in ((ARROW, as_arrow(table)), ("text/csv", table.write_csv()))
                )
                transfer = load(f"{bare_url}?{sizes[0]}", [as_arrow(table)], 1).median_ms
                figures = scorer, transfer, arrow, arrow / (scorer + transfer), csv
                row(case.title, f"{len(table):,}", *(f"{figure:.2f}" for figure in figures))
    pin(server.process.pid, CORES)


def send_steadily(url, path, body, seconds):
    """Send 1,000 requests a second, and return each one's ms from when it was due."""
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
    request = f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
    waits = []
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
        for due in time.perf_counter() + np.arange(1000 * seconds) / 1000:
            time.sleep(max(0, due - time.perf_counter()))
            connection.sendall(request)
            answer = b""
            while not answer.endswith(b"}"):
                answer += connection.recv(65536)
            assert answer.startswith(b"HTTP/1.1 200")
            waits.append(1000 * (time.perf_counter() - due))
    return waits


def beside_single_rows(server):
    table, large = features(100_000), numeric_table(500_000).drop("y")
    lists, records = (
        json.dumps({"rows": rows}) for rows in (table.rows(), table.head(50_000).to_dicts())
    )
    small, upload = json.dumps({"rows": table.head(1000).to_dicts()}), large.write_csv().encode()
    arrow, csv, dataset = as_arrow(table), table.write_csv(), server.upload(upload)["id"]
    path = f"/predict/{HEADLINE[1].name}"

    def post(body, path=path, **headers):
        content = body.encode() if isinstance(body, str) else body
        return lambda: server.http.post(path, content=content, headers=headers).raise_for_status()

    loads = {
        "nothing": lambda: time.sleep(0.1),
        "1,000 JSON records": post(small),
        "50,000 JSON records": post(records),
        "100,000 JSON lists": post(lists),
        "100,000 rows of Arrow": post(arrow, accept=ARROW),
        "100,000 rows of CSV": post(csv, accept="text/csv"),
        "1,000 explanations": post(small, f"{path}?explain=true"),
        "an upload of 200 MB": post(upload, "/datasets"),
        "a fit": lambda: timed_job(server, dataset=dataset, target="label", algorithm="boosting"),
        "a batch job": lambda: server.post(f"{path}/batch", {"dataset": dataset}, wait=600),
    }
    header("beside, again and again", "median ms", "99th percentile", "slowest")
    single = json.dumps({"rows": table.head(1).to_dicts()})
    with ProcessPoolExecutor(1, get_context("spawn")) as sender:
        sender.submit(send_steadily, server.url, path, single, 1).result()
        for title, work in loads.items():
            work()
            waits = sender.submit(send_steadily, server.url, path, single, 8)
            while not waits.done():
                work()
            row(title, *(f"{ms:.1f}" for ms in np.percentile(waits.result(), [50, 99, 100])))


def batch_job(server):
    header("batch job", "s", "peak GB", "download as Parquet, s", "as CSV, s")
    for rows in (1_000_000, 10_000_000):
        table = features(rows).with_row_index("id")
        with TemporaryDirectory() as folder:
            table.write_parquet(path := Path(folder, "table"))
            order = {"dataset": server.upload(path)["id"], "keep": ["id"]}
        with peak_memory(server.fits) as peak:
            seconds, job = timed(server.post, f"/predict/{HEADLINE[1].name}/batch", order, wait=600)
        address = f"/datasets/{job['result']}/download"
        downloads = [
            timed(server.http.get, address, params={"format": f}) for f in ("parquet", "csv")
        ]
        assert pl.read_parquet(downloads[0][1].content)["id"].equals(table["id"].cast(pl.Int64))
        figures = seconds, peak[0] / 1e9, downloads[0][0], downloads[1][0]
        row(f"{rows:,} rows", *(f"{figure:.1f}" for figure in figures))


def many_models(server):
    """This stops the server."""
    dataset, names = server.upload(customers())["id"], [f"small-{n}" for n in range(1000)]
    for number, name in enumerate(names):
        algorithm, params = [("logistic", {"alpha": 0.01}), ("boosting", {"trees": 50})][number % 2]
        order = {"name": name, "dataset": dataset, "target": "churn", "features": FEATURES}
        order |= {"algorithm": algorithm, "params": params, "validation": UNVALIDATED}
        server.post("/models", order | {"seed": number}, wait=60 * (number % 10 == 9))
    server.stop()
    header("1,000 small models", "ready after, s", "first request, median ms", "MB")
    body = {"rows": customers(1).to_dicts()}
    for title, settings in {
        "all held": {},
        "a budget of 10 MB": {"model_cache_bytes": 10**7},
    }.items():
        seconds, again = timed(Server, server.folder, **settings)
        with again:
            first = [timed(again.post, f"/predict/{name}", body)[0] for name in names]
            size = psutil.Process(again.process.pid).memory_info().rss
        row(title, f"{seconds:.1f}", f"{1000 * np.median(first):.1f}", f"{size / 1e6:.0f}")


def more_processes():
    """wrk shares the cores here, so the model is one whose scoring outweighs wrk's own work."""
    case = Case("forest")
    bodies = [peers.as_lists(rows) for rows in np.split(case.new_rows(), 50)]
    header("`--workers`", "requests of 20 rows a second")
    for count in sorted({1, 2, len(CORES)}):
        with warm_server("--workers", str(count)) as server:
            case.train(server)
            row(count, f"{load(f'{server.url}/predict/{case.name}', bodies, 32).rate:,.0f}")


PARTS = [tables_as_bodies, beside_single_rows, batch_job, many_models]


def main(*names):
    """Run the parts of these names, or all."""
    with warm_server() as server:
        for case in HEADLINE:
            case.train(server)
        for part in PARTS:
            if part.__name__ in names or not names:
                part(server)
    if more_processes.__name__ in names or not names:
        more_processes()


if __name__ == "__main__":
    main(*sys.argv[1:])
