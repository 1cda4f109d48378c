"""Arguments and options that several commands take, and how their text is read."""

import csv
import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from io import StringIO
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
ModelName = Annotated[str, typer.Argument(metavar="NAME", help="A model's name.")]
Reference = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="NAME for the live version, or NAME@3, NAME@latest or NAME@ALIAS."
    ),
]
FILE_HELP = "A table's file, - for standard input, or dataset:ID."
TableFile = Annotated[str, typer.Argument(metavar="FILE", help=FILE_HELP)]
Force = Annotated[
    bool, typer.Option("--force", help="Allow a change in what the model's callers send or get.")
]
Threshold = Annotated[
    float | None, typer.Option(help="The probability from which the positive class is predicted.")
]
Costs = Annotated[
    str | None,
    typer.Option(
        metavar="FP,FN",
        help="Choose the threshold by the costs of a false positive and a false negative: 1,5.",
    ),
]

_READING = {
    "format": "csv, tsv, xlsx, parquet, arrow, json or jsonl. By default the content tells.",
    "separator": "The character between fields, or tab.",
    "decimal": "The decimal mark: . or ,",
    "encoding": "Of text that is not UTF-8, such as cp1252.",
    "date_format": "Such as %d/%m/%Y.",
    "header_line": "The number of the header's line.",
    "sheet": "The name of a workbook's sheet.",
}
_CONDITION = re.compile(
    r"(.+?)\s*(==|!=|<=|>=|=|<|>|\snot[ _]in\s|\sin\s(?!.*[=<>]))\s*(.+)", re.DOTALL
)


def option(text: str, *names: str, panel: str | None = None, value: str | None = None) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, metavar=value, show_default=False)


def reads_a_file(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options for reading a file, which reach it as its argument `read`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        read = given(**{name: arguments.pop(name) for name in _READING})
        command(**arguments, read=read)

    signature = inspect.signature(command)
    parameters = [one for one in signature.parameters.values() if one.name != "read"]
    for name, text in _READING.items():
        kind = Annotated[str | None, option(text, panel="Reading the file", value="TEXT")]
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        )
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run


def given(**fields: Any) -> dict[str, Any]:
    """Return the fields that were set, so that the others keep the server's defaults."""
    return {
        name: value for name, value in fields.items() if value is not None and value is not False
    }


def parse_list(texts: list[str] | None) -> list[str] | None:
    """Each text is CSV, of one line or more, so that a name may hold a comma."""
    readers = (csv.reader(StringIO(text, ""), skipinitialspace=True) for text in texts or ())
    return texts and [name for reader in readers for row in reader for name in row]


def parse_pairs(
    texts: list[str] | None, flag: str, *, as_json: bool = False
) -> dict[str, Any] | None:
    """Read NAME=VALUE texts, or JSON objects. With `as_json`, a value that is JSON is read so."""
    if not texts:
        return None
    pairs: dict[str, Any] = {}
    for text in texts:
        name, sign, value = text.partition("=")
        if isinstance(whole := _loosely(text), dict):
            pairs |= whole
        elif sign:
            pairs[name] = _loosely(value) if as_json else value
        else:
            raise typer.BadParameter(f"write NAME=VALUE, not {text!r}.", param_hint=flag)
    return pairs


def parse_costs(text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    try:
        false_positive, false_negative = map(float, text.split(","))
    except ValueError as error:
        raise typer.BadParameter("write two numbers, such as 1,5.", param_hint="--costs") from error
    return {"false_positive": false_positive, "false_negative": false_negative}


def parse_condition(text: str) -> dict[str, Any]:
    """Read `claims > 0`, `region in north,south`, `age != null`, or the API's own JSON."""
    if isinstance(whole := _loosely(text), dict):
        return whole
    if not (match := _CONDITION.fullmatch(text.strip())):
        raise typer.BadParameter(
            f"write 'claims > 0' or 'region in north,south', not {text!r}.", param_hint="--where"
        )
    column, op, rest = match[1], match[2].strip().replace(" ", "_"), match[3]
    texts = parse_list([rest]) or [] if op.endswith("in") else [rest]
    values = [None if one == "null" else one for one in texts]
    return {"column": column, "op": op, "value": values if op.endswith("in") else values[0]}


def _loosely(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    return text
