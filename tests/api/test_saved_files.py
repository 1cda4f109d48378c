"""Files as people really save them read as the clean one does, in training and in prediction."""

import csv
import re
from datetime import date, timedelta
from io import BytesIO, StringIO

import numpy as np
import polars as pl
import pytest
from pytest import approx
from xlsxwriter import Workbook

from tests.support.server import UNVALIDATED, refusal

HEADER = ["day", "city", "amount", "paid", "y"]
_random = np.random.default_rng(0)
ROWS = [
    [
        date(2024, 1, 5) + timedelta(days=11 * n),
        ["São Paulo", "New York", "Paris"][n % 3],
        None if n == 7 else round(float(_random.normal(500, 3000)), 2),
        "yes" if n % 4 else "no",
        round(float(_random.normal(50, 9)), 1),
    ]
    for n in range(30)
]


def text(rows=ROWS, header=HEADER, above=(), below=(), **dialect):
    buffer = StringIO()
    csv.writer(buffer, lineterminator="\n", **dialect).writerows([*above, header, *rows, *below])
    return buffer.getvalue()


def changed(name, change, rows=ROWS, only=None):
    place = HEADER.index(name)
    return [
        [
            change(v) if at == place and v is not None and only in (None, n) else v
            for at, v in enumerate(row)
        ]
        for n, row in enumerate(rows)
    ]


def european(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def workbook(sheets):
    with Workbook(buffer := BytesIO(), {"default_date_format": "dd/mm/yy"}) as book:
        for name, (top, rows) in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(top + number, top, row)
    return buffer.getvalue()


TOTALS = ["Total", "", round(sum(row[2] or 0 for row in ROWS), 2), "", ""]
FORMS = {
    "decimal commas": text(changed("y", european, changed("amount", european)), delimiter=";"),
    "currency": text(changed("amount", lambda x: f"{'-' * (x < 0)}${abs(x):,.2f}")),
    "brackets": text(changed("amount", lambda x: f"({-x:,})" if x < 0 else x)),
    "trailing minus": text(changed("amount", lambda x: f"{-x}-" if x < 0 else x)),
    "exponents": text(changed("amount", lambda x: f"{x:.8E}")),
    "error cells": text().replace(",,", ",#DIV/0!,"),
    "day first": text(changed("day", lambda day: f"{day:%d/%m/%Y}")),
    "month first": text(changed("day", lambda day: f"{day.month}/{day.day}/{day:%y} 12:00 AM")),
    "dotted dates": text(changed("day", lambda day: f"{day:%d.%m.%Y}")),
    "month names": text(changed("day", lambda day: f"{day:%B} {day.day}, {day.year}")),
    "zones": text(changed("day", lambda day: f"{day}T02:00:00+02:00")),
    "letter case": text(changed("city", str.upper, changed("paid", str.title, only=1), only=2)),
    "loose accents": text(
        changed("city", lambda city: city.replace("ã", "a\N{COMBINING TILDE}"), only=3)
    ),
    "no-break space": text(changed("city", lambda city: city.replace(" ", "\xa0"), only=1)),
    "title": text(above=[["Sales, 2024"], []]),
    "padded title": text(above=[["Sales", "", "", "", ""], [""] * 5]),
    "export details": text(above=[["Exported", "2024-12-01"], ["By:", "finance"]]),
    "group header": text(above=[["When", "", "What", "", ""]]),
    "separator line": "sep=|\n" + text(delimiter="|"),
    "totals": text(below=[TOTALS]),
    "empty rows": text([*ROWS[:9], [""] * 5, [], *ROWS[9:]], below=[[""] * 5]),
    "empty column": text([["", *row] for row in ROWS], ["", *HEADER]),
    "spaces and quotes": text(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "mixed line ends": text().replace("\n", "\r\n", 9).replace("\r\n", "\r", 3),
    "workbook": workbook({"Data": (0, [HEADER, *ROWS])}),
    "tidy workbook": workbook(
        {"Notes": (0, [["By finance"]]), "Data": (2, [["Sales"], [], HEADER, *ROWS, TOTALS])}
    ),
}


def train(server, content):
    return server.train(content, target="y", algorithm="linear", validation=UNVALIDATED)


@pytest.fixture(scope="module")
def clean(server):
    return train(server, text())


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_gives_the_clean_files_model_and_answers(server, clean, form):
    version = train(server, FORMS[form])

    expected = clean.predict_file(text())["predictions"]
    assert version.estimates == approx(clean.estimates, rel=1e-9)
    for model in (clean, version):
        assert model.predict_file(FORMS[form], "application/x-www-form-urlencoded")[
            "predictions"
        ] == approx(expected)


@pytest.mark.parametrize(
    ("form", "note"),
    [
        ("title", "'Sales, 2024'"),
        ("totals", "totals"),
        ("letter case", "'PARIS' as 'Paris'"),
        ("tidy workbook", "'Notes'"),
    ],
)
def test_what_was_left_out_or_merged_is_reported(server, form, note):
    assert note in " ".join(server.upload(FORMS[form])["warnings"])
    assert note in train(server, FORMS[form]).warnings


EARLY = changed("day", lambda day: f"{day.day % 12 + 1:02}/{day:%m/%Y}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(EARLY), r"column 'day', '06/01/2024' .* `date_format`"),
        ("d,y\n21-03-15,1\n22-12-01,2\n", "year first or last"),
        ('weight,answers\n1.234,"1,2"\n2.125,"2,3"\n', "column 'weight'.*decimal="),
        ("price;n\n1.200;3\n1.250;4\n", "column 'price'.*decimal="),
        (text([["", "", "-", "-", "-"], *ROWS]), "Line 2 .* row of units"),
        (text(header=HEADER[1:]), "Line 2 has 5 fields"),
        (workbook({"A": (0, [HEADER, *ROWS]), "B": (0, [HEADER, *ROWS])}), r"'A', 'B'.*\?sheet="),
        (workbook({"A": (0, [HEADER, *ROWS])})[:-50], "no workbook"),
    ],
    ids=range(8),
)
def test_what_is_ambiguous_is_refused_with_the_way_out(server, content, cause):
    assert re.search(cause, refusal(server.http.post("/datasets", content=content)))


def test_an_option_settles_the_dates_for_training_and_for_single_rows(server, clean):
    dataset = server.upload(text(EARLY), date_format="%d/%m/%Y")
    version = server.train(text(), dataset=dataset["id"], target="y", algorithm="linear")

    row = {"city": "Paris", "amount": 1, "paid": "no"}
    assert version.predict([row | {"day": "03/04/2024"}]) == version.predict(
        [row | {"day": "2024-04-03"}]
    )
    assert "the day or the month" in refusal(clean.ask([row | {"day": "03/04/2024"}]))
    assert "not a date" in refusal(version.ask([row | {"day": "04/23/2024"}]))


def test_a_sheet_is_chosen_by_name(server):
    content = workbook({"A": (0, [HEADER, *ROWS]), "B": (0, [HEADER, *ROWS[:4]])})

    assert server.upload(content, sheet="B")["rows"] == 4


def test_names_match_in_any_letter_case(clean):
    row = {"day": "2024-03-01", "city": "Paris", "amount": 1, "paid": True}

    assert clean.predict(
        [{f"{name.upper()} ": value for name, value in row.items()}]
    ) == clean.predict([row])


def test_units_are_read_past_and_never_mixed(server):
    def lines(unit):
        return "x,y\n" + "".join(f"{n}{unit},{2 * n + 0.5}\n" for n in range(1, 30))

    kilos, percents, shares = (
        train(server, content) for content in (lines(" kg"), lines("%"), lines("e-2"))
    )

    assert kilos.predict([["4 kg"], [4]])["predictions"] == approx([8.5, 8.5])
    assert percents.predict([["4%"], [0.04]])["predictions"] == approx([8.5, 8.5])
    assert shares.predict([["4%"], [0.04]])["predictions"] == approx([8.5, 8.5])
    assert "not a number in kg" in refusal(kilos.ask([["4 lb"]]))
    assert "'7 lb' in row 30" in server.upload(lines(" kg") + "7 lb,1\n")["warnings"][0]


def test_codes_and_addresses_that_resemble_numbers_stay_text(server):
    content = "part;host;size;cost\n12E3;192.168.100.200;1e3;1.234.567.890\n"
    content += "4501;172.16.20.101;2E+05;950\n"

    rows = server.get(f"/datasets/{server.upload(content)['id']}/rows")["rows"]

    assert rows[0] == {"part": "12E3", "host": "192.168.100.200", "size": 1000, "cost": 1234567890}


def test_short_codes_keep_their_case(server):
    dataset = server.upload("c\na\nA\nmb\nMB\n")

    rows = server.get(f"/datasets/{dataset['id']}/rows")

    assert [row["c"] for row in rows["rows"]] == ["a", "A", "mb", "MB"]


def test_a_lone_columns_empty_line_is_a_gap(server):
    version = train(server, "x,y\n1,2.5\n2,4.5\n3,6.5\n")

    assert version.predict_file("x\n1\n\n3\n\n")["predictions"] == approx([2.5, 4.5, 6.5])


@pytest.mark.parametrize(
    ("last", "column"),
    [
        ("1.25,5,a,", {"name": "note", "type": "category", "missing": 1}),
        ("n/a,5,a,x", {"name": "share", "type": "number", "missing": 1}),
        ("many,5,a,x", {"name": "share", "type": "number", "strays": 1}),
        ("1.25,007,a,x", {"name": "count", "type": "category", "distinct": 51}),
        ("1.25,5.5,a,x", {"name": "count", "type": "number", "is_whole": False}),
    ],
)
def test_the_last_row_of_a_large_file_counts_as_the_first_does(server, last, column):
    block = "".join(f'{n}.25,{n},"a, b",{"x" * 100}\n' for n in range(50))

    dataset = server.upload("share,count,kind,note\n" + block * 6500 + last + "\n")

    found = {one["name"]: one for one in server.get(f"/datasets/{dataset['id']}")["columns"]}
    assert dataset["rows"] == 325_001
    assert found[column["name"]].items() >= column.items()


def test_a_short_last_row_of_a_large_file_is_refused(server):
    content = "a,b,c\n" + f'1.25,"a, b",{"x" * 100}\n' * 325_000 + "1.5,z\n"

    assert "Line 325002 has 2 fields" in refusal(server.http.post("/datasets", content=content))


@pytest.mark.parametrize(
    ("content", "options", "first_row"),
    [
        ("Report\nname,city\nAnn,Rome\nBo,Oslo\n", {}, {"name": "Ann", "city": "Rome"}),
        (
            "Customers,,\nname,city,plan\nAnn,Rome,a\n",
            {},
            {"name": "Ann", "city": "Rome", "plan": "a"},
        ),
        ("Sales\ncountry,2019,2020\nFR,1,2\nES,3,4\n", {}, {"country": "FR", "2019": 1, "2020": 2}),
        ("name,city\r\r\nAnn,Rome\r\r\nBo,Oslo\r\r\n", {}, {"name": "Ann", "city": "Rome"}),
        (",city\nAnn,Rome\nBo,Oslo\nCy,Bonn\n", {}, {"(column 1)": "Ann", "city": "Rome"}),
        ("land,2019\nFR,few\nES,2\nIT,3\nUK,4\n", {}, {"land": "FR", "2019": None}),
        ("a,b\nc,d\n1,2\n", {"header_line": 2}, {"c": 1, "d": 2}),
        ("Preis, EUR;n\n1,5;2\n2,5;3\n", {}, {"Preis, EUR": 1.5, "n": 2}),
        ("a b\n1  2.5\n3 4\n", {}, {"a": 1, "b": 2.5}),
        ("unit price\n1\n3\n", {}, {"unit price": 1}),
        ("sales;n\n1.200 €;3\n950 €;4\n", {}, {"sales": 1200, "n": 3}),
        ('price,n\n"$1,200",3\n$950,4\n', {}, {"price": 1200, "n": 3}),
        ('price\n"1,200"\n950\n"13,000"\n"2,500"\n', {}, {"price": 1200}),
        ("rate\n5%\n0.07\n10%\n", {}, {"rate": 0.05}),
        ("icd\n038.9\n250.00\n", {}, {"icd": "038.9"}),
        ("month\n2020-03\n2020-04\n", {}, {"month": "2020-03-01T00:00:00"}),
        ("end\n9999-12-31 23:59:59.9999999\n", {}, {"end": "9999-12-31T23:59:59"}),
        (
            workbook({"A": (0, [["a", "b"], [1.234, "1,5"]])}),
            {"decimal": ","},
            {"a": 1.234, "b": 1.5},
        ),
    ],
    ids=range(18),
)
def test_the_first_row_is_read_as_it_was_meant(server, content, options, first_row):
    dataset = server.upload(content, **options)

    assert server.get(f"/datasets/{dataset['id']}/rows")["rows"][0] == first_row


def test_a_real_row_called_total_stays(server):
    assert server.upload("kind,flag\nPart,0\nPart,1\nPart,0\nTotal,1\n")["rows"] == 4


def test_a_record_of_gaps_gets_its_answer_and_spare_columns_are_ignored(server):
    version = train(server, "x,z,y\n1,0,2.5\n2,1,4.5\n3,0,6.5\n4,5,8.5\n")

    expected = version.predict([[1, 1], [None, None]])["predictions"]
    assert version.predict_file("x,z\n1,1\n,\n\n")["predictions"] == approx(expected)
    assert version.predict_file("x,z,n,n\n1,1,a,b\n,,c,d\n")["predictions"] == approx(expected)
    frame = pl.DataFrame({"x": [1, None], "z": [1, None], "spare": [[1], [2]]})
    assert version.predict_file(frame.write_ipc_stream(None).getvalue())["predictions"] == approx(
        expected
    )


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10", "1.2"], ["1 star", "2 star", "3 star", "4 star"], ["$5", "$10"]]
)
def test_labels_that_look_like_numbers_keep_their_spelling(server, labels):
    content = "x,y\n" + "".join(f"{n},{label}\n" for n, label in enumerate(labels)) * 5

    version = server.train(
        content, target="y", task="classification", algorithm="tree", validation=UNVALIDATED
    )

    assert sorted(version.details["classes"]) == sorted(labels)


def test_a_level_is_the_same_as_text_a_date_or_a_float32(server):
    content = "day,dose,y\n2020-01-01,0.1,1.5\n2020-01-02,0.1,2.5\n2020-01-01,0.3,4.5\n"
    version = server.train(
        content, target="y", algorithm="linear", types=dict.fromkeys(["day", "dose"], "category")
    )

    frame = pl.DataFrame({"day": [date(2020, 1, 2)], "dose": pl.Series([0.3], dtype=pl.Float32)})
    assert version.predict_file(frame.write_ipc_stream(None).getvalue(), strict=True)[
        "predictions"
    ] == approx([5.5])


def test_points_in_a_prediction_file_follow_its_other_columns_or_are_refused(server):
    version = train(server, "x,z,y\n1,0,2.5\n2,1,4.5\n3,0,6.5\n4,5,8.5\n")

    sheet = workbook({"A": (0, [["x", "z"], ["2.090", "1,5"]])})
    assert version.predict_file(sheet)["predictions"] == approx([4180.5])
    response = server.http.post(f"/predict/{version.name}", content='x,z\n2.090,"1,5"\n')
    assert "?decimal=" in refusal(response)


def test_serial_dates_are_pointed_out(server):
    assert "serial dates" in server.upload("order_date,y\n45300,1\n45317,2\n")["warnings"][0]
