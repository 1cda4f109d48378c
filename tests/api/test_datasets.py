import gzip
import json
from datetime import date
from io import BytesIO

import polars as pl
import pytest

from tests.support.data import customers
from tests.support.server import Server, refusal, succeeded

CSV = "code,price,kind,sold,day\n007,1234.5,a b,true,2026-01-31\n12,,NA,false,2026-02-01\n"
ROWS = [
    {"code": "007", "price": 1234.5, "kind": "a b", "sold": True, "day": "2026-01-31T00:00:00"},
    {"code": "12", "price": None, "kind": "NA", "sold": False, "day": "2026-02-01T00:00:00"},
]


def parquet(frame):
    frame.write_parquet(buffer := BytesIO())
    return buffer.getvalue()


def rows_of(server, content, **options):
    return server.get(f"/datasets/{server.upload(content, **options)['id']}/rows")["rows"]


FRAME = pl.DataFrame(ROWS).with_columns(day=pl.Series([date(2026, 1, 31), date(2026, 2, 1)]))
FORMS = {
    "csv": CSV,
    "gzip": gzip.compress(CSV.encode()),
    "parquet": parquet(FRAME),
    "arrow": FRAME.write_ipc_stream(None).getvalue(),
    "json": json.dumps(ROWS, indent=2),
    "jsonl": "\n".join(map(json.dumps, ROWS)),
    "tabs": CSV.replace(",", "\t"),
    "european": CSV.replace(",", ";").replace("1234.5", "1.234,5"),
    "currency": CSV.replace("1234.5", '"$1,234.50"'),
    "windows": "\N{BYTE ORDER MARK}" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "padded": "\n" + CSV.replace(",", " , ").replace("\n", ",\n\n") + ",,,,,\n",
    "markers": CSV.replace("12,,", "12,?,").replace("true", "TRUE"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(server, form):
    dataset = server.upload(FORMS[form])

    assert dataset["rows"] == 2
    assert [tuple(column.values()) for column in dataset["columns"]] == [
        ("code", "category", 0),
        ("price", "number", 1),
        ("kind", "category", 0),
        ("sold", "boolean", 0),
        ("day", "datetime", 0),
    ]
    assert rows_of(server, FORMS[form]) == ROWS


def test_a_form_upload_is_the_same_dataset(server):
    response = server.http.post("/datasets", files={"file": ("../../x.csv", CSV)})

    assert response.status_code == 201
    assert response.json()["id"] == server.upload(CSV)["id"]
    assert succeeded(server.http.get(response.headers["location"]))["columns"][1]["max"] == 1234.5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "repeats 'a'"),
        ("a,b\n1,2\n3,4,5\n", "Line 3 has 3 fields"),
        ("a,b,c\n1,2,3\n\n4,5\n", "Line 4 has 2 fields"),
        ('a,b\n1,2\n"3,4\n5,6\n', "Line 3 is not valid CSV"),
        ("a,b\né,2\n".encode("cp1252"), "`?encoding="),
        ('a,b\n"1,234",x\n"5,678",y\n', "`?decimal=,`"),
        (gzip.compress(CSV.encode())[:-12], "gzip file is damaged"),
        (parquet(FRAME)[:-20], "not valid Parquet"),
        ('[{"a": 1}, {"a": {"b": 2}}]', "Row 2, column 'a'"),
        ('[{"a": 1},\n{"a": NaN}]', "Line 2 is not valid JSON"),
        ("[[1, 2]]", "Row 1 is not a record"),
        (bytes(100), "zero bytes"),
    ],
    ids=range(14),
)
def test_a_bad_file_is_refused_with_its_cause(server, content, cause):
    before = server.get("/datasets")

    assert cause in refusal(server.http.post("/datasets", content=content))
    assert server.get("/datasets") == before


def test_options_settle_what_is_ambiguous(server):
    assert rows_of(server, "a;b\né;1,234\n".encode("cp1252"), encoding="cp1252", decimal=",") == [
        {"a": "é", "b": 1.234}
    ]
    assert rows_of(server, 'a\n"1,234"\n', decimal=".") == [{"a": 1234}]
    assert rows_of(server, "a:b\n1:2\n", separator=":") == [{"a": 1, "b": 2}]


def test_quotes_and_odd_names_stay_text(server):
    content = '*,^a.*$,\n5" pipe,"two\nlines",x\n'

    assert rows_of(server, content) == [{"*": '5" pipe', "^a.*$": "two\nlines", "(column 3)": "x"}]


def test_stray_words_among_numbers_are_reported_with_their_rows(server):
    table = customers(100).with_columns(
        pl.Series("income", [*map(str, range(41)), "refused", *map(str, range(58))])
    )

    dataset = server.upload(table)

    assert dataset["columns"][1]["type"] == "number"
    assert "'refused' in row 42" in dataset["warnings"][0]
    assert "'refused' in row 42" in refusal(server.submit(table, target="spend"))
    version = server.train(table, target="spend", algorithm="linear", types={"income": "number"})
    gap, word = (
        version.predict([table.row(0, named=True) | {"income": x}]) for x in (None, "refused")
    )
    assert gap == word


@pytest.mark.parametrize("other", ["10.13.10", "9.4.1"])
def test_versions_that_pass_for_dates_are_not_trained_on_as_dates(server, other):
    releases = [f"10.{minor}.{patch}" for minor in (11, 12) for patch in range(10, 20)]
    table = customers(101).select("spend", release=pl.Series([*releases * 5, other]))
    fields = {"target": "spend", "algorithm": "tree"}

    assert f"'{other}' in row 101" in server.upload(table)["warnings"][0]
    assert f"'{other}' in row 101" in refusal(server.submit(table, **fields))
    version = server.train(table, **fields, types={"release": "category"})
    assert server.get(f"/predict/{version.name}/example")["rows"][0]["release"] in releases


def test_a_version_outlives_its_dataset(server):
    version = server.train(customers(80, seed=77), target="spend", algorithm="linear")
    path = f"/datasets/{version.details['dataset']}"

    assert server.http.delete(path).status_code == 204

    assert "no dataset" in refusal(server.http.get(path), 404)
    assert len(version.predict(customers(3))["predictions"]) == 3
    assert server.http.get(f"/metrics/{version.name}/plots/boundary.svg").status_code == 200


def test_lists_come_in_pages(server):
    ids = [server.upload(f"page\n{number}\n")["id"] for number in range(105)]

    first = server.get("/datasets")
    second = server.get("/datasets", cursor=first["next"])

    assert len(first["items"]) == 100
    assert [one["id"] for one in first["items"] + second["items"]][:105] == ids[::-1]
    assert "`cursor`" in refusal(server.http.get("/datasets?cursor=x"))


def test_input_past_a_limit_is_refused(tmp_path):
    limits = {"max_upload_bytes": 10_000, "max_body_bytes": 1000, "max_columns": 5}
    with Server(tmp_path, "--no-worker", **limits) as server:
        big = b"a\n" + b"1\n" * 100_000
        responses = [
            server.http.post("/datasets", content=big),
            server.http.post("/datasets", content=iter([big])),
            server.http.post("/datasets", content=gzip.compress(big)),
            server.http.post("/datasets", content=parquet(pl.DataFrame({"a": [1] * 100_000}))),
            server.http.post("/datasets", content="a,b,c,d,e,f\n1,2,3,4,5,6\n"),
            server.http.post(
                "/datasets",
                content=pl.DataFrame({"a": [1] * 100_000})
                .write_ipc_stream(None, compression="zstd")
                .getvalue(),
            ),
            server.http.post("/models", files={"file": big}),
            server.http.post("/predict/m", content=iter([big[:2000]])),
            server.http.post("/metrics", content=big[:2000]),
        ]

        assert all("limit" in refusal(response, 413) for response in responses)
        assert not list((tmp_path / "fitserve-data/scratch").iterdir())
        assert not server.stored()


def test_a_file_that_unpacks_past_the_memory_cap_is_refused_and_leaves_nothing(tmp_path):
    table = pl.select(text=pl.repeat("x" * 2000, 400_000) + pl.int_range(400_000).cast(str))
    packed = table.write_ipc_stream(None, compression="zstd").getvalue()
    with Server(tmp_path, "--no-worker", upload_memory_bytes=400 * 2**20) as server:
        assert "memory" in refusal(server.http.post("/datasets", content=packed), 413)
        assert not list((tmp_path / "fitserve-data/scratch").iterdir())
        assert server.upload(gzip.compress(CSV.encode()))["rows"] == 2
