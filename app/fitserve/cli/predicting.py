"""`fitserve predict`."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from fitserve.cli.options import (
    AsJson,
    Reference,
    TableFile,
    Threshold,
    given,
    option,
    parse_list,
    reads_a_file,
)
from fitserve.cli.output import make_console, safe_json, say, show_table, spell, tell
from fitserve.cli.progress import following
from fitserve.cli.session import connected, open_table
from fitserve.cli.views import label

if TYPE_CHECKING:
    import polars as pl

_FORMATS = {"": "csv", ".csv": "csv", ".parquet": "parquet", ".json": "json", ".jsonl": "jsonl"}
_ROWS_SHOWN, _MOST_CLASSES, _BYTES_HELD = 20, 4, 2**26


@reads_a_file
def predict(
    model: Reference,
    file: TableFile,
    *,
    output: Annotated[
        Path | None,
        option("A .csv, .parquet, .json or .jsonl file to write.", "--output", "-o", value="FILE"),
    ] = None,
    keep: Annotated[
        list[str] | None, option("Columns to put before the predictions.", value="A,B")
    ] = None,
    keep_all: Annotated[bool, option("Keep all of the file's columns.", "--keep-all")] = False,
    threshold: Threshold = None,
    top_k: Annotated[int | None, option("Give only each row's most probable classes.")] = None,
    interval: Annotated[
        float | None, option("Add intervals or sets of this coverage, such as 0.9.")
    ] = None,
    explain: Annotated[bool, option("Add each feature's contribution.", "--explain")] = False,
    strict: Annotated[
        bool, option("Refuse unseen levels and far-out numbers.", "--strict")
    ] = False,
    id_column: Annotated[
        str | None, option("Have the predictions kept under its ids, for outcomes.", value="COLUMN")
    ] = None,
    keep_inputs: Annotated[bool, option("Have the rows kept with them.", "--keep-inputs")] = False,
    routing_key: Annotated[
        str | None, option("Under a split, one key gets one version.", value="KEY")
    ] = None,
    as_json: AsJson = False,
    read: Any,
) -> None:
    """Predict for a table. Piped, this writes CSV; a terminal shows the first rows."""
    output = None if output == Path("-") else output
    if not (form := "json" if as_json else _FORMATS.get(output.suffix.lower() if output else "")):
        raise typer.BadParameter(
            "end it in .csv, .parquet, .json or .jsonl.", param_hint="--output"
        )
    is_shown = not output and form == "csv" and sys.stdout.isatty()
    options = given(
        keep=keep_all or parse_list(keep),
        threshold=threshold,
        top_k=top_k,
        interval=interval,
        explain=explain,
        strict=strict,
        id_column=id_column,
        keep_inputs=keep_inputs,
        routing_key=routing_key,
        read=read,
    )
    with connected() as client, _open_output(output) as target:
        table = open_table(client, file)
        with following(client) as bar:
            options |= {"on_upload": bar.on_upload, "on_progress": bar.on_job}
            if form == "csv" and not is_shown:
                # The server's own CSV needs no table library here, and little memory.
                version = client.predict_csv(model, table, target, **options)
            else:
                answer = client.predict(model, table, **options, add_version=True)
                version = next(iter(answer.drop_in_place(answer.columns[-1])), model)
        if is_shown:
            _show(answer, version)
        elif form == "parquet":
            answer.write_parquet(target)
        elif form != "csv":
            text = answer.write_ndjson() if form == "jsonl" else answer.write_json() + "\n"
            target.write(safe_json(text).encode())
    if output:
        tell(f"Wrote the predictions of {version} to {output}.")


@contextmanager
def _open_output(path: Path | None) -> Iterator[IO[bytes]]:
    """A pipe gets nothing until the bar has gone, which would erase what its reader prints."""
    from fitserve.client.files import open_target

    with open_target(path) if path else SpooledTemporaryFile(_BYTES_HELD) as target:
        yield target
        if not path:
            target.seek(0)
            shutil.copyfileobj(target, sys.stdout.buffer)


def _show(answer: "pl.DataFrame", version: str) -> None:
    """Show the first rows, and the columns that fit: the first, the answer's, then those kept."""
    head = answer.head(_ROWS_SHOWN)
    first = max(
        at for at, name in enumerate(head.columns) if re.fullmatch("prediction(_.*)?", name)
    )
    shares = [one for one in head[:, first:] if one.name.startswith("probability_")]
    cells = {column.name: list(map(_cell, column)) for column in head}
    cells |= {one.name: list(one.round(4)) for one in shares}
    if len(shares) > _MOST_CLASSES and "class_1" not in cells:
        # The first few of many classes would say nothing about the one that was predicted.
        columns = zip(*(cells.pop(one.name) for one in shares), strict=True)
        cells["its probability"] = list(map(max, columns))
    names = list(cells)
    room, shown = make_console().width + 2, set[str]()
    for name in dict.fromkeys([names[first], names[0], *names[first:], *names]):
        room -= 2 + max(map(len, map(spell, [name, *cells[name]])))
        if room < 0 and shown:
            break
        shown.add(name)
    names = [name for name in names if name in shown]
    show_table(names, zip(*(cells[name] for name in names), strict=True))
    typer.echo()
    say(f"{version} predicted for {answer.height:,} row{'s' * (answer.height != 1)}.")
    if head.height < answer.height or len(names) < answer.width:
        say(f"Pipe this, or use -o, for all the rows and all {answer.width:,} columns.")


def _cell(value: Any) -> object:
    """Whole numbers here are labels and ids, and a missing value must not hide its column."""
    if isinstance(value, float):
        return value
    if value is None or isinstance(value, str):
        return value or ""
    return list(map(label, value)) if hasattr(value, "to_list") else str(value)
