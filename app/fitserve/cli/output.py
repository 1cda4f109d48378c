"""All that commands print, so that no text of a user's is taken for markup or for an escape."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

# Control characters, and those that break a line or turn its direction.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 10_000


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def spell(value: object) -> str:
    """Write a value for people: a figure rounded, and a time in the local zone."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        if not abs(value) < 1e12 or (abs(value) < 1e-3 and value != round(value, 4)):
            return f"{value:.2e}"
        return f"{value:,.{4 if abs(value) < 10 else 2 if abs(value) < 1e4 else 0}f}"
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M}"
    if isinstance(value, tuple):
        return " to ".join(map(spell, value))
    if isinstance(value, list):
        return ", ".join(map(spell, value)) or "-"
    return safe(str(value))


def say(text: str) -> None:
    """Print a sentence of the result."""
    typer.echo(safe(text))


def tell(text: str, *, label: str = "", color: str | None = None) -> None:
    """Print a line on standard error."""
    typer.echo((label and typer.style(f"{label}: ", fg=color)) + safe(text), err=True)


def show_json(document: Any) -> None:
    """Print schemas, or plain values."""
    text = json.dumps(
        document, indent=2, ensure_ascii=False, default=lambda one: one.model_dump(mode="json")
    )
    typer.echo(safe_json(text))


def safe_json(text: str) -> str:
    return _UNSAFE.sub(lambda one: one[0] if one[0] == "\n" else f"\\u{ord(one[0]):04x}", text)


def show_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    title: str = "",
    most: int | None = None,
) -> None:
    """Print rows under a header. A column with no values is left out, as are rows past `most`."""
    from rich.table import Table
    from rich.text import Text

    listed = list(rows)
    shown = listed[:most]
    table = Table(box=None, pad_edge=False, header_style="bold")
    places = [at for at in range(len(header)) if any(row[at] not in (None, []) for row in shown)]
    cells = [[spell(row[at]) for at in places] for row in shown]
    for place, at in enumerate(places):
        is_figure = all(isinstance(row[at], int | float | tuple | None) for row in shown)
        # Rich narrows what may wrap first. Figures, times and ids are of no use in pieces.
        is_whole = is_figure or isinstance(shown[0][at], datetime) or header[at] == "id"
        is_short = max(len(row[place]) for row in cells) <= 12
        table.add_column(
            Text(safe(header[at])),
            justify="right" if is_figure else "left",
            no_wrap=is_whole or is_short,
            overflow="ellipsis" if is_whole or is_short else "fold",
        )
    for row in cells:
        table.add_row(*map(Text, row))
    if title and shown:
        typer.secho(f"\n{safe(title)}", bold=True, underline=True)
    if shown:
        _render(table)
    if len(listed) > len(shown):
        say(f"... and {len(listed) - len(shown):,} more, which --json has.")


def show_facts(facts: Mapping[str, object]) -> None:
    """Print a name and a value on each line, for those that have a value."""
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in facts.items():
        if value not in (None, "", []):
            table.add_row(Text(safe(name)), Text(spell(value)))
    _render(table)


def make_console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # In a pipe a row stays on one line, for grep.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def _render(thing: "RenderableType") -> None:
    console = make_console()
    with console.capture() as captured:
        console.print(thing)
    typer.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
