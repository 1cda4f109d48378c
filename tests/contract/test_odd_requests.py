"""Requests at the edges of what the schema allows, some on PostgreSQL, which is stricter."""

import io
import json
import socket
from http.client import HTTPResponse
from typing import get_args
from xml.etree import ElementTree
from zipfile import ZipFile, ZipInfo

import pytest
import xlsxwriter

from fitserve.schemas.reports import PlotKind
from fitserve.scoring.spelling import compose
from tests.support.data import varied
from tests.support.postgres import running_postgres
from tests.support.server import Server, refusal


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    with running_postgres() as postgres, Server(folder, database_url=postgres.url) as server:
        yield server
    assert '"event": "fault"' not in server.output, server.output


@pytest.fixture(scope="module")
def odd(on_postgres):
    """A version with NULs and other control characters in its names and labels."""
    table = varied().select("income", "region", "churn", "joined")
    table = table.with_columns(table[name] + "\0\x01$^$" for name in ("region", "churn"))
    table.columns = ["in\0come $^$", "re\0\x01gion", "ch\0urn", "joined"]
    fields = {"target": "ch\0urn", "algorithm": "logistic", "description": "\0"}
    version = on_postgres.train(table.write_json(), **fields)
    version.table = table
    return version


def test_control_characters_pass_through_every_answer(on_postgres, odd):
    ids = [f"\0{row}" for row in range(odd.table.height)]
    odd.predict(odd.table, ids=ids, keep_inputs=True)
    actual = odd.table["ch\0urn"].to_list()
    on_postgres.post(f"/metrics/{odd.name}/outcomes", {"ids": ids, "actual": actual})

    assert on_postgres.get(f"/metrics/{odd.name}/live")["rows"] == len(ids)
    paths = [f"/metrics/{odd.name}/{part}" for part in ("drift", "predictions")]
    for path in [*paths, f"{odd.path}/rating-table.csv", f"{odd.path}/export", "/ops/metrics"]:
        assert on_postgres.http.get(path).status_code == 200, path
    for kind in set(get_args(PlotKind)) - {"residuals", "loss", "tree", "boundary"}:
        plot = on_postgres.http.get(f"/metrics/{odd.name}/plots/{kind}.svg")
        assert ElementTree.fromstring(plot.content).tag.endswith("svg"), kind


def test_a_nul_in_a_running_job_stops_no_deletion(on_postgres):
    spare, used = on_postgres.upload("spare,y\n1,2\n"), on_postgres.upload(varied(50))
    endless = {"epochs": 100_000, "early_stopping": False}
    fields = {"target": "spend", "algorithm": "neural_net", "params": endless, "description": "\0"}
    job = on_postgres.submit(varied(), wait=0, validation={"dataset": used["id"]}, **fields).json()

    assert on_postgres.http.delete(f"/datasets/{spare['id']}").status_code == 204
    assert job["id"] in refusal(on_postgres.http.delete(f"/datasets/{used['id']}"), 409)
    on_postgres.post(f"/jobs/{job['id']}/cancel")


@pytest.mark.parametrize("path", ["/jobs", "/models/{}/versions", "/models/{}/history"])
def test_a_cursor_past_every_row_gives_the_first_page(on_postgres, odd, path):
    assert on_postgres.get(path.format(odd.name), cursor="9" * 18)["items"]


@pytest.mark.parametrize("part", ["live", "drift", "predictions"])
def test_a_window_may_reach_the_ends_of_time(on_postgres, odd, part):
    first, last = "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"

    for window in ({"since": first, "until": last}, {"since": last}, {"until": first}):
        assert on_postgres.http.get(f"/metrics/{odd.name}/{part}", params=window).status_code == 200


def test_a_deeply_nested_value_is_no_date(on_postgres, odd):
    body = f'{{"rows": [[1, "a", {"[" * 1010}{"]" * 1010}]]}}'

    assert "'joined'" in refusal(on_postgres.http.post(f"/predict/{odd.name}", content=body))


def test_a_url_that_is_too_long_to_parse_is_a_problem_too(server):
    with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
        connection.sendall(b"GET /health?%b HTTP/1.1\r\n\r\n" % (b"a" * 66_000))
        response = HTTPResponse(connection)
        response.begin()

        assert response.headers["content-type"] == "application/problem+json"
        assert json.load(response)["status"] == response.status == 400


def test_columns_can_be_given_in_the_query(server, churn):
    path, names = f"/predict/{churn.name}", ["region", "age", "income"]

    answer = server.post(path, {"rows": [["west", 40, 50_000]]}, columns=names)

    assert answer == churn.predict([[50_000, 40, "west"]])
    table = server.http.post(path, content=varied().write_csv(), params={"columns": names})
    assert "no effect" in refusal(table)


@pytest.mark.parametrize("field", ["name", "algorithm", "description", "target", "+2AA-"])
def test_half_a_character_in_a_form_is_refused(server, field):
    part = f'--b\r\nContent-Disposition: form-data; name="{field}"\r\n\r\n+2AA-\r\n--b--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b; charset=utf-7"}

    assert refusal(server.http.post("/models", content=part, headers=headers))


@pytest.mark.parametrize("encoding", ["punycode", "IDNA", "unicode_escape", "hex"])
def test_a_codec_that_is_not_for_files_is_refused(server, encoding):
    response = server.http.post("/datasets", content="a,b\n1,2\n", params={"encoding": encoding})

    assert "text encoding" in refusal(response)


@pytest.mark.parametrize(
    ("row", "value", "status", "cause"),
    [(600_000, 1, 413, "row 600,001"), (2, 1e300, 422, "large"), (2, -1e15, 422, "damaged")],
)
def test_a_stray_cell_in_a_workbook_is_refused(server, row, value, status, cause):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b"])
        sheet.write_row(1, 0, [1, 2])
        sheet.write(row, 1, value, book.add_format({"num_format": "[h]:mm"}))

    assert cause in refusal(server.http.post("/datasets", content=file.getvalue()), status)


def test_a_zip_of_an_unknown_version_is_no_workbook(server):
    file, entry = io.BytesIO(), ZipInfo("a")
    entry.extract_version = 255
    with ZipFile(file, "w") as archive:
        archive.writestr(entry, "a")

    assert "no workbook" in refusal(server.http.post("/datasets", content=file.getvalue()))


def test_accents_are_not_sorted_in_a_long_run():
    accents = "\N{COMBINING ACUTE ACCENT}\N{COMBINING CEDILLA}"

    assert compose(f"e{accents}") != f"e{accents}"
    assert compose(f"e{accents * 1000}") == f"e{accents * 1000}"
