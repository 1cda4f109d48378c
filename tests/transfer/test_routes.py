"""A version leaves one installation as a file, and is the same in another."""

import json
from typing import get_args

import numpy as np
import pytest

from fitserve.schemas.reports import PlotKind
from tests.support.model_files import Opened
from tests.support.server import Server, Version, refusal, succeeded

OWN = dict.fromkeys(["model", "version", "job", "aliases", "created_at"])


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    limits = {"max_columns": 20, "upload_memory_bytes": 400 * 2**20}
    with Server(tmp_path_factory.mktemp("other"), "--no-worker", **limits) as running:
        yield running
        assert '"event": "fault"' not in running.output, running.output


def bring(server, name, content):
    return Version(server, succeeded(server.http.post(f"/models/{name}/import", content=content)))


def stored(server):
    blobs = sorted(server.folder.glob("fitserve-data/s[tc]*/*"))
    return blobs, server.get("/jobs"), server.get("/models")


def test_an_imported_version_is_the_same_without_its_dataset(other, versions, files, table):
    rows = table.head(70).cast({"joined": str}).to_dicts()
    rows[0] |= {"region": "mars", "income": None}
    for name, original in versions.items():
        copy = bring(other, name, files[name])

        assert copy.details | OWN == original.details | OWN
        assert copy.report | OWN == original.report | OWN
        for some, options in ((rows, {"interval": 0.9}), (rows[:2], {"explain": True})):
            assert copy.predict(some, **options) | OWN == original.predict(some, **options) | OWN
        assessed = [
            one.server.post(f"/metrics/{one.reference}", {"rows": rows}) for one in (copy, original)
        ]
        assert assessed[0] | OWN == assessed[1] | OWN
        assert name == "logistic" or copy.export() == files[name]
    assert other.get("/datasets")["items"] == []


def test_it_keeps_its_plots_and_its_held_out_rows(other, versions, files):
    pair = bring(other, "plotted", files["logistic"]), versions["logistic"]

    reports = [one.server.get(f"/metrics/{one.reference}", threshold=0.2) for one in pair]
    curves = [one.server.http.get(f"/metrics/{one.reference}/plots/roc.svg").text for one in pair]
    plots = {k: other.http.get(f"/metrics/plotted/plots/{k}.svg") for k in get_args(PlotKind)}

    assert reports[0]["confusion_matrix"] == reports[1]["confusion_matrix"]
    assert reports[0]["confidence"]["accuracy"] == pytest.approx(
        reports[1]["confidence"]["accuracy"]
    )
    assert curves[0] == curves[1]
    absent = {kind: answer.status_code for kind, answer in plots.items() if not answer.is_success}
    assert absent == {"residuals": 422, "loss": 422, "tree": 422}


def test_answers_near_the_largest_float_can_be_plotted(other, files):
    opened = Opened(files["linear"])
    opened.array("linear", "bias")[:] = 1.7e308
    bring(other, "huge", opened.close())

    assert other.http.get("/metrics/huge/plots/boundary.svg").status_code == 200


def test_an_import_is_a_job_and_only_the_first_goes_live(other, files):
    first = other.http.post("/models/twice/import", content=files["glm"])
    second = other.http.post("/models/twice/import", files={"file": files["ordinal"]})

    assert (first.status_code, second.status_code) == (201, 201)
    assert other.get(second.headers["location"]) == second.json()
    assert [one.json()["aliases"] for one in (first, second)] == [["live"], []]
    job = other.get(f"/jobs/{second.json()['job']}")
    assert [job[key] for key in ("kind", "status", "version")] == ["import", "succeeded", 2]
    download = other.http.get("/models/twice/versions/latest/export?format=fitserve")
    assert download.headers["content-disposition"] == 'attachment; filename="twice-2.fitserve"'


def test_only_checked_parts_are_stored(other, files):
    opened = Opened(files["glm"])
    opened.entries["payload.bin"] = b"smuggled"
    opened.artifact["more"] = opened.details["more"] = opened.report["more"] = "smuggled"

    assert bring(other, "clean", opened.close()).export() == files["glm"]


def test_a_refusal_names_its_cause_and_stores_nothing(other, files):
    newer, lying, improbable = (Opened(files[name]) for name in ("glm", "glm", "forest"))
    newer.entries["manifest.json"] = {"format_version": 2}
    lying.details["exposure"] = None
    improbable.array("trees", "entry_values")[:] = -5
    before = stored(other)

    for content, cause in [
        (b"", "not a whole zip"),
        (files["glm"][:-100], "cut short"),
        (newer.close(), "Upgrade fitserve"),
        (lying.close(), "`exposure`"),
        (improbable.close(), "not probabilities"),
    ]:
        response = other.http.post("/models/bad/import", content=content)
        assert cause in refusal(response)
        assert response.json()["code"] == "invalid_model_file"
    assert "`file`" in refusal(other.http.post("/models/bad/import", files={"file": (None, "x")}))
    assert "`format`" in refusal(other.http.get("/models/bad/versions/1/export?format=pickle"))
    refusal(other.http.get("/models/bad/versions/1/export"), 404)
    assert stored(other) == before


def test_a_file_past_a_limit_is_stopped(other, files):
    greedy = Opened(files["glm"])
    # Each pair takes over ten times its bytes once it is parsed.
    manifest = json.dumps(greedy.entries["manifest.json"]).encode()
    pairs = b'"products": [' + b"[999,999]," * 4_000_000 + b"[0,0]]"
    greedy.entries["manifest.json"] = manifest.replace(b'"products": []', pairs)

    wide = Opened(files["boosting"])
    count = len(wide.artifact["features"])
    for number in range(20):
        wide.artifact["features"].append({"kind": "number", "name": f"x{number}"})
        wide.artifact["example"][f"x{number}"] = 0
        wide.details["features"].append({"name": f"x{number}", "type": "number"})
    wide.replace("artifact", background=np.zeros((1, count + 20)))
    wide.artifact["profile"] = None

    for opened, setting in ((wide, "MAX_COLUMNS"), (greedy, "UPLOAD_MEMORY_BYTES")):
        response = other.http.post("/models/big/import", content=opened.close())
        assert setting in refusal(response, 413)
