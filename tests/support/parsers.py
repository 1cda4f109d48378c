"""Feeds our own parsers damaged input, in this process. Each may answer, or refuse with a 4xx."""

import asyncio
import csv
import gzip
import io
import json
import struct
import time
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import cache, partial
from random import Random
from zipfile import ZipFile

import numpy as np
import polars as pl
import xlsxwriter
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fitserve.api.bodies import save_form
from fitserve.errors import FitserveError, MalformedBody
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import UploadOptions
from fitserve.schemas.training import TrainRequest
from fitserve.scoring.columns import Category, Date, Number, Word
from fitserve.scoring.reader import Reader
from fitserve.serving.protocols import inference, mlflow, native
from fitserve.serving.protocols.calls import HELPER, Call
from fitserve.serving.protocols.tensors import DTYPES
from fitserve.serving.versions import Served
from fitserve.tables.arrow import is_plain_stream
from fitserve.tables.uploads import prepare_upload
from tests.support.data import varied
from tests.support.mutants import TEXTS, VALUES, change_bytes, change_document, dump

_TABLE = varied(12)
_READINGS = [{}] * 8 + [{"decimal": ","}, {"separator": ";"}, {"header_line": 2}]
_READINGS += [{"format": form} for form in ("csv", "tsv", "json", "jsonl")]
_READINGS += [{"encoding": name} for name in ("cp1252", "utf-16", "utf-7", "shift_jis")]
_READINGS += [{"date_format": form} for form in ("%d/%m/%Y", "%Y%j %z", "%y%m%d%H%f")]
_COLUMNS = [Number("x"), Number("x", ",", True), Number("x", unit="%"), Number("x", unit="kg")]
_COLUMNS += [Date("x"), Date("x", "day first"), Date("x", "%d %b %Y %z"), Word("x", 0)]
_COLUMNS += [Category("x", ["1", "NA", "yes", "2020-01-01", "é"])]
_SPELLINGS = ["-1,234.5e3", "(€ 1.234,50)", "1'000 kg", "Mon, 3rd March 2021 4:05:06.7 pm +01:00"]
_SPELLINGS += ["2020-02-29T23:59:59.999999Z", "31.12.99", "01 Jan 0001 +2359", *TEXTS]


@dataclass
class Findings:
    outcomes: Counter = field(default_factory=Counter)
    faults: dict = field(default_factory=dict)
    """By where it was raised, the first of each exception that is no refusal."""
    slowest: tuple = (0.0, 0)
    """The most seconds that an input took, and its number."""


class Parsers:
    """Each public method makes one input, and returns the call that reads it."""

    NAMES = ("tensors", "mlflow", "native", "arrow", "text", "workbook", "values", "form")

    def __init__(self, artifacts, settings, most_repeats=300):
        self._served = [Served("fuzzed", 1, "", artifact) for artifact in artifacts]
        self._settings, self._change = settings, partial(change_bytes, most_repeats=most_repeats)

    def fuzz(self, name, numbers):
        """An input follows from its number alone, so that one can be tried again."""
        found = Findings()
        for number in numbers:
            read, started = getattr(self, name)(Random(number)), time.perf_counter()
            try:
                read()
                found.outcomes["answered"] += 1
            except (Exception, pl.exceptions.PanicException) as error:
                if isinstance(error, FitserveError) and error.status < 500:
                    str(error).encode()
                    found.outcomes["refused"] += 1
                else:
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    story = f"{name} {number}: {traceback.format_exc(-6)[-2500:]}"
                    found.faults.setdefault((type(error), place.filename, place.lineno), story)
            found.slowest = max(found.slowest, (time.perf_counter() - started, number))
        return found

    def tensors(self, random):
        served, table = self._rows(random)
        parts = {name: table[name].to_list() for name in table.columns}
        shape = [table.height]
        if served.artifact.reader.is_numeric and random.random() < 0.5:
            parts, shape = {"X": table.to_numpy().ravel().tolist()}, list(table.shape)
        inputs, blocks = [], []
        for name, values in parts.items():
            is_text = isinstance(values[0], str)
            one = {"name": name, "shape": shape, "datatype": "BYTES" if is_text else "FP64"}
            if random.random() < 0.4:
                inputs.append(one | {"data": values, "parameters": {"content_type": "np"}})
                continue
            if is_text:
                block = b"".join(struct.pack("<I", len(v.encode())) + v.encode() for v in values)
            elif random.random() < 0.7:
                block = np.array(values, float).tobytes()
            else:
                one["datatype"] = random.choice(list(DTYPES))
                block = random.randbytes(len(values) * DTYPES[one["datatype"]].itemsize)
            blocks.append(block)
            inputs.append(one | {"parameters": {"binary_data_size": len(block)}})
        options = {"binary_data_output": random.random() < 0.5, "content_type": "pd"}
        document = {"id": "a", "inputs": inputs, "outputs": [{"name": "predict"}]}
        document, binary = document | {"parameters": options}, b"".join(blocks)
        if binary and random.random() < 0.5:
            header = json.dumps(document).encode()
            binary = self._change(random, binary, keeps_length=random.random() < 0.8)
        else:
            header = self._damaged(random, document)
        length = b"%d" % len(header)
        length = self._change(random, length) if random.random() < 0.03 else length
        headers = {b"inference-header-content-length": length}
        return self._call(random, inference.infer, served, header + binary, headers)

    def mlflow(self, random):
        served, table = self._rows(random)
        lists = list(map(list, table.rows()))
        payloads = [
            {"dataframe_split": {"columns": table.columns, "data": lists, "index": [0]}},
            {"dataframe_records": table.to_dicts()},
            {"instances": random.choice([lists, lists[0]])},
            {"inputs": random.choice([lists, table.to_dict(as_series=False)])},
        ]
        params = {"predict_method": "predict", "strict": False, "ids": list(range(table.height))}
        body = self._damaged(random, random.choice(payloads) | {"params": params})
        return self._call(random, mlflow.invoke, served, body)

    def native(self, random):
        served, table = self._rows(random)
        document = {"rows": random.choice([table.to_dicts(), list(map(list, table.rows()))])}
        options = {"columns": table.columns, "interval": 0.9, "explain": table.height < 5}
        options |= {"ids": list(range(table.height)), "keep_inputs": True}
        document |= random.choice([{}, {"columns": table.columns}, options])
        body = self._damaged(random, document)
        if random.random() < 0.3:
            body = self._change(random, table.write_csv().encode())
        headers = {b"accept": random.choice([b"*/*", b"*/*", native.CSV, native.ARROW])}
        return self._call(random, native.predict, served, body, headers)

    def arrow(self, random):
        served, table = self._rows(random)
        kinds = [pl.Float32, pl.Int128, pl.Categorical, pl.Date, pl.Datetime("ms", "UTC"), pl.Time]
        kinds += [pl.Duration("ms"), pl.Binary, pl.Boolean, pl.Null, pl.Decimal(38, 2), pl.String]
        name = random.choice(table.columns)
        with suppress(pl.exceptions.PolarsError):
            table = table.with_columns(table[name].cast(random.choice(kinds), strict=False))
        level = random.choice([pl.CompatLevel.oldest(), pl.CompatLevel.newest()])
        body = table.write_ipc_stream(None, compat_level=level).getvalue()
        body = self._change(random, body, keeps_length=random.random() < 0.9)
        if not is_plain_stream(body) and random.random() < 0.98:
            # It would go to a child process, which is slow to start.
            return partial(is_plain_stream, body)
        return self._call(random, native.predict, served, body, {b"content-type": native.ARROW})

    def text(self, random):
        table = _TABLE.select(random.sample(_TABLE.columns, random.randint(1, 4)))
        rows = [table.columns, *map(list, table.rows()[: random.choice([1, 4, 12])])]
        for _ in range(random.choice([0, 1, 3, 20])):
            random.choice(rows)[random.randrange(table.width)] = random.choice(VALUES)
        if random.random() < 0.25:
            records = [dict(zip(map(str, rows[0]), row, strict=True)) for row in rows[1:]]
            text = random.choice([json.dumps(records), "\n".join(map(json.dumps, records))])
        else:
            titles = [[], [], [["Sales"], []], [["sep=;"]], [["# a", "b"]], [["", ""], ["By:", 1]]]
            file, separator = io.StringIO(), random.choice(",,;\t| ")
            csv.writer(file, delimiter=separator).writerows(random.choice(titles) + rows)
            text = file.getvalue()
        content = self._change(random, text.encode()) if random.random() < 0.7 else text.encode()
        return partial(self._upload, content, random.choice(_READINGS))

    def workbook(self, random):
        entries, file = dict(_workbook()), io.BytesIO()
        name = random.choice([*entries, *["xl/worksheets/sheet1.xml"] * 12])
        pieces = entries[name].replace(b">", b'>"').replace(b"<", b'"<').split(b'"')
        if random.random() < 0.6:
            # An attribute or a cell's value, so that the XML stays whole.
            old = random.choice(
                [one for one in pieces if one.replace(b".", b"").isalnum()] or [b""]
            )
            odd = [*TEXTS, "-1e15", "1e308", "4294967296", "XFD9", "A1048576", "b", "d", "e", "s"]
            entries[name] = entries[name].replace(old, random.choice(odd).encode(), 1)
        elif random.random() < 0.6:
            entries[name] = self._change(random, entries[name])
        with ZipFile(file, "w", 8) as archive:
            for name, content in entries.items():
                archive.writestr(name, content)
        content = file.getvalue()
        if entries == _workbook():
            # The directory of the entries comes last.
            content = content[:-600] + self._change(random, content[-600:], keeps_length=True)
        return partial(self._upload, content, {})

    def values(self, random):
        text = self._change(random, random.choice(_SPELLINGS).encode()).decode(errors="ignore")

        def read(column):
            assert not np.isinf(Reader([column]).read([text])).any()

        return partial(read, random.choice(_COLUMNS))

    def form(self, random):
        fields = {"name": "a", "target": "y", "features": ["x", "z"], "tags": {"a": "b"}}
        fields |= {"where": [{"column": "x", "op": "in", "value": [1]}], "classes": [0, 1]}
        fields |= {"validation": {"folds": 3}, "params": {"trees": 1}, "description": "+2AA- é"}
        fields |= random.choice([{}, {}, {"+2AA-": "a"}, {"algorithm": "+2AA-"}])
        changed = change_document(random, fields) if random.random() < 0.5 else fields
        start = '--b\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n{}\r\n'.format
        parts = [
            start(name, "", value if isinstance(value, str) else json.dumps(value))
            for name, value in (changed if isinstance(changed, dict) else fields).items()
        ]
        body = "".join([*parts, start("file", '; filename="a"', "x,y\n1,2"), "--b--\r\n"]).encode()
        kind = b"multipart/form-data; boundary=b"
        if (way := random.random()) < 0.2:
            kind += b"; charset=" + random.choice([b"utf-7", b"idna", b"hex", b"undefined", b"\0"])
        elif way < 0.3:
            kind = kind[:19] + self._change(random, kind[19:])
        elif changed is fields:
            body = self._change(random, body)

        async def receive():
            return {"type": "http.request", "body": body}

        def read():
            scope = {"type": "http", "app": None, "headers": [(b"content-type", kind)]}
            with self._settings.scratch_file() as path:
                try:
                    given, _ = asyncio.run(save_form(Request(scope, receive), path))
                except HTTPException as error:
                    assert error.status_code == 400  # noqa: PT017
                    raise MalformedBody(error.detail) from error
            validate(TrainRequest, given).model_dump_json()

        return read

    def _rows(self, random):
        """Past 2 kB, JSON of numbers takes a short cut."""
        served = random.choice(self._served)
        table = _TABLE.select(served.artifact.reader.order)
        return served, pl.concat([table] * 15).head(random.choice([1, 3, 20, 180]))

    def _damaged(self, random, document):
        if random.random() < 0.3:
            return self._change(random, json.dumps(document).encode())
        return dump(change_document(random, document))

    def _call(self, random, protocol, served, body, headers=()):
        headers = dict(headers)
        if random.random() < 0.05:
            headers[b"content-encoding"], body = b"gzip", gzip.compress(body, mtime=0)
            body = self._change(random, body) if random.random() < 0.5 else body
        return partial(protocol, Call(protocol, served, self._settings, headers, b"", body, HELPER))

    def _upload(self, content, options):
        with self._settings.scratch_file() as path:
            path.write_bytes(content)
            facts = prepare_upload(path, UploadOptions(**options), self._settings).facts
            json.dumps(facts.model_dump(mode="json"), allow_nan=False)


@cache
def _workbook():
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd"}) as book:
        book.set_properties({"created": datetime(2020, 1, 1, tzinfo=UTC)})
        sheet, hours = book.add_worksheet(), book.add_format({"num_format": "[h]:mm"})
        sheet.write_row(0, 0, ["size", "kind", "day", "is_new", "took"])
        for row in range(1, 5):
            sheet.write_row(row, 0, [row + 0.125, "ab"[row % 2], date(2020, 1, row), row > 2])
            sheet.write(row, 4, row / 7, hours)
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
