"""`fitserve datasets`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fitserve.cli.options import AsJson, TableFile, option, reads_a_file
from fitserve.cli.output import say, show_facts, show_json, show_table, tell
from fitserve.cli.progress import following
from fitserve.cli.session import connected, open_table
from fitserve.cli.views import label

if TYPE_CHECKING:
    from fitserve.schemas.datasets import ColumnProfile, ProfiledDataset

app = typer.Typer(name="datasets")

DatasetId = Annotated[
    str,
    typer.Argument(
        metavar="ID", help="A dataset's id.", callback=lambda text: text.removeprefix("dataset:")
    ),
]


@app.callback(invoke_without_command=True)
def list_datasets(context: typer.Context, as_json: AsJson = False) -> None:
    """List, upload, show, download or delete stored tables."""
    if context.invoked_subcommand:
        return
    with connected() as client:
        found = client.datasets()
        if as_json:
            show_json(found)
            return
        if not found:
            tell("There are no datasets yet.")
            return
        show_table(
            ["id", "file", "rows", "columns", "created"],
            [(one.id, one.filename, one.rows, len(one.columns), one.created_at) for one in found],
        )


@app.command()
@reads_a_file
def upload(file: TableFile, *, as_json: AsJson = False, read: Any) -> None:
    """Store a table, and show how it was read."""
    with connected() as client:
        with following(client) as bar:
            dataset = client.upload(open_table(client, file), read=read, on_upload=bar.on_upload)
        _show(client.dataset(dataset.id), as_json)


@app.command()
def show(dataset: DatasetId, as_json: AsJson = False) -> None:
    """Show each column's type and values."""
    with connected() as client:
        _show(client.dataset(dataset), as_json)


@app.command()
def download(
    dataset: DatasetId,
    output: Annotated[
        Path | None,
        option("A .csv or .parquet file. Piped, this writes CSV.", "--output", "-o", value="FILE"),
    ] = None,
) -> None:
    """Write a dataset's rows, as they were read."""
    if not output and sys.stdout.isatty():
        raise typer.BadParameter("name a file, or pipe the rows.", param_hint="--output")
    with connected() as client:
        client.download(dataset, sys.stdout.buffer if output in (None, Path("-")) else output)


@app.command()
def delete(dataset: DatasetId) -> None:
    """Delete a dataset. Versions that were trained on it go on serving."""
    with connected() as client:
        client.delete_dataset(dataset)
        say(f"Deleted dataset:{dataset}.")


def _show(dataset: "ProfiledDataset", as_json: bool) -> None:
    if as_json:
        show_json(dataset)
        return
    show_facts({"id": dataset.id, "rows": dataset.rows, "created": dataset.created_at})
    show_table(
        ["column", "type", "missing", "distinct", "values"],
        [
            (one.name, one.type, one.missing, one.distinct, _describe(one))
            for one in dataset.columns
        ],
        title="Columns",
        most=200,
    )


def _describe(column: "ColumnProfile") -> str:
    if column.levels:
        commonest = ", ".join(label(one.level) for one in column.levels[:3])
        return commonest + ", ..." * (column.distinct > 3)
    ends = [end for end in (column.min, column.max) if end is not None]
    return " to ".join(end if isinstance(end, str) else f"{end:.10g}" for end in ends)
