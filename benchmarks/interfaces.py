"""Every feature through every interface, on four shapes of table. Takes the shapes' names.

The model is `auto`'s blend, which is the default and the costliest kind to serve.
"""

import os
import subprocess
import sys
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
import orjson
import polars as pl

from benchmarks.harness import header, row, timed, warm_server
from fitserve import Client
from tests.support.browser import choose_file, open_page, running_chromium, sign_in
from tests.support.server import KEY

# Rows, numbers, categories, and classes or none.
SHAPES = {
    "small": (400, 4, 3, 2),
    "large": (1_000_000, 9, 5, 0),
    "wide": (3_000, 1_400, 100, 2),
    "classes": (40_000, 18, 2, 300),
}
SEARCH_SECONDS, SOME = 20, 1000
ARROW = "application/vnd.apache.arrow.stream"


def make_table(rows, numbers, categories, classes):
    random = np.random.default_rng(rows)
    X = random.normal(size=(rows, numbers))
    codes = [random.zipf(1.3, rows) % (3 + 9 * (at % 7)) for at in range(categories)]
    score = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + (codes[0] == 1)
    target = np.exp(0.4 * score + random.normal(0, 0.2, rows)).round(3)
    if classes == 2:
        target = np.where(score + random.logistic(size=rows) > 0.5, "yes", "no")
    elif classes:
        labels = random.integers(classes, size=rows)
        X += 1.5 * random.normal(size=(classes, numbers))[labels]
        target = np.char.add("kind ", labels.astype(str))
    X[random.random(X.shape) < 0.02] = np.nan
    table = pl.DataFrame(X.round(4), [f"n{at}" for at in range(numbers)]).fill_nan(None)
    levels = {f"c{at}": np.char.add("v", own.astype(str)) for at, own in enumerate(codes)}
    return table.with_columns(**levels, y=target)


class Trial:
    """One table, and the seconds that each thing took with it."""

    def __init__(self, server, name):
        self.server, self.name, self.seconds = server, name, {}
        self.table = make_table(*SHAPES[name])
        self.some = self.table.head(SOME).drop("y")
        self.path = server.folder / f"{name}.csv"
        self.table.write_csv(self.path)

    def time(self, case, action, *arguments, **options):
        self.seconds[case], result = timed(action, *arguments, **options)
        print(self.name, case, f"{self.seconds[case]:.3f}", file=sys.stderr)
        return result

    def call(self, case, path, body=None, *, method=None, headers=None, **query):
        content = body if isinstance(body, bytes | None) else orjson.dumps(body)
        method = method or ("GET" if body is None else "POST")
        send = self.server.http.request
        answer = self.time(case, send, method, path, content=content, params=query, headers=headers)
        if answer.is_error:
            self.seconds[case] = f"refused in {self.seconds[case]:.2f}"
            print(answer.text[:400], file=sys.stderr)
        return answer

    def by_http(self):
        name, call, one = self.name, self.call, {"rows": self.some.head(1).to_dicts()}
        dataset = call("upload the CSV", "/datasets", self.path.read_bytes()).json()["id"]
        call("profile", f"/datasets/{dataset}")
        request, source = {"name": name, "target": "y"}, {"dataset": dataset}
        search = {"params": {"time_limit": SEARCH_SECONDS}}
        call(f"train `auto`, in {SEARCH_SECONDS} s", "/models", request | source | search, wait=900)
        for case, algorithm in {
            "a linear model": "logistic" if SHAPES[name][3] else "linear",
            "`boosting`": "boosting",
        }.items():
            fields = request | source | {"algorithm": algorithm}
            call(f"train and validate {case}", "/models", fields, wait=900)
        version = f"/models/{name}/versions/1"
        call("a version", version)
        call("its report", f"/metrics/{name}")
        call("its schema", f"{version}/openapi.json")
        plots = self.server.get(f"/metrics/{name}/plots")["items"]
        self.seconds["its slowest plot"] = max(
            timed(self.server.http.get, f"/metrics/{name}/plots/{plot['kind']}.svg")[0]
            for plot in plots
        )
        call("its card", f"{version}/card.html")

        predict, records = f"/predict/{name}", {"rows": self.some.to_dicts()}
        arrow = self.some.write_ipc_stream(None).getvalue()
        for _ in range(2):
            call("predict one row", predict, one)
            call("1,000 rows of JSON", predict, records)
            call("of CSV", predict, self.some.write_csv().encode(), headers={"Accept": "text/csv"})
            call("of Arrow", predict, arrow, headers={"Accept": ARROW, "Content-Type": ARROW})
            call("by `/v2`", f"/v2/models/{name}/infer", {"inputs": self.tensors()})
            call("by MLflow's", f"/mlflow/{name}/invocations", {"instances": records["rows"]})
            call("with `interval`", predict, records, interval=0.9)
        call("explain one row", predict, one, explain=True)
        call("explain 100 rows", predict, {"rows": records["rows"][:100]}, explain=True)
        batch = source | ({"top_k": 3} if SHAPES[name][3] > 2 else {})
        result = call("a batch job", f"{predict}/batch", batch, wait=900).json()["result"]
        call("its download", f"/datasets/{result}/download")
        call("evaluate on the table", f"/metrics/{name}", source)
        call(
            "compare two versions on it", f"/metrics/{name}/compare", source | {"versions": [1, 2]}
        )

        ids = list(range(self.some.height))
        self.server.post(predict, records | {"ids": ids})
        outcomes = {"ids": ids, "actual": self.table["y"].head(SOME).to_list()}
        call("1,000 outcomes", f"/metrics/{name}/outcomes", outcomes)
        call("the live report", f"/metrics/{name}/live")
        call("drift", f"/metrics/{name}/drift")
        call("import", f"/models/{name}/import", call("export", f"{version}/export").content)
        call("export as ONNX", f"{version}/export", format="onnx")
        call("promote", f"/models/{name}/aliases/live", {"version": 2}, method="PUT")
        call("roll back", f"/models/{name}/rollback", {})

    def tensors(self):
        kinds = {pl.String: "BYTES", pl.Float64: "FP64"}
        return [
            {"name": c.name, "shape": [len(c)], "datatype": kinds[c.dtype], "data": c.to_list()}
            for c in self.some
        ]

    def by_client(self):
        frame = self.table.to_pandas()
        with Client(self.server.url, KEY) as client:
            self.time("client: upload a pandas frame", client.upload, frame)
            for _ in range(2):
                self.time("client: predict one row of it", client.predict, self.name, frame[:1])
            self.time("client: predict all of it", client.predict, self.name, frame)

    def by_command(self):
        program = Path(sys.executable).with_name("fitserve")
        settings = os.environ | {"FITSERVE_URL": self.server.url, "FITSERVE_API_KEY": KEY}
        for case, arguments in {
            "--help": ["--help"],
            "models NAME@1": ["models", f"{self.name}@1"],
            "evaluate": ["evaluate", self.name],
            "predict": ["predict", self.name, self.path],
        }.items():
            options = {"env": settings, "capture_output": True, "check": True}
            self.time(f"`fitserve {case}`", subprocess.run, [program, *arguments], **options)

    def by_console(self, browser):
        def until(selector, action, *arguments):
            action(*arguments)
            page.locator(selector).first.wait_for()

        self.table.head(SOME).write_csv(some := BytesIO())
        with open_page(browser, self.server) as page:
            sign_in(page)
            page.locator(".drop").wait_for()
            choose = page.locator("input[type=file]").set_input_files
            self.time("console: from a file to its profile", until, ".spark", choose, self.path)
            for case, tab, selector in (
                ("the report", "report", ".facts"),
                ("a row's form and answer", "try", ".diverging"),
                ("drift", "live", ".paired"),
            ):
                address = f"/#/models/{self.name}/{tab}"
                self.time(f"console: {case}", until, selector, page.goto, address)
            until(".drop", page.goto, f"/#/models/{self.name}/score")
            file = page, "some.csv", some.getvalue()
            self.time("console: score 1,000 rows", until, "td", choose_file, *file)


def main(names):
    warnings.simplefilter("ignore")
    with warm_server() as server, running_chromium() as browser:
        server.http.timeout = 1000
        trials = [Trial(server, name) for name in names or SHAPES]
        for trial in trials:
            trial.by_http()
            trial.by_client()
            trial.by_command()
            trial.by_console(browser)
    header("s", *(trial.name for trial in trials))
    for case in trials[0].seconds:
        cells = (trial.seconds[case] for trial in trials)
        row(case, *(one if isinstance(one, str) else f"{float(f'{one:.2g}'):g}" for one in cells))


if __name__ == "__main__":
    main(sys.argv[1:])
