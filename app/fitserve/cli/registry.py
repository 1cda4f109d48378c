"""The commands on models and their versions."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fitserve.cli import views
from fitserve.cli.options import (
    AsJson,
    Force,
    ModelName,
    Reference,
    Threshold,
    option,
    parse_list,
    parse_pairs,
)
from fitserve.cli.output import say, show_json, show_table, spell, tell
from fitserve.cli.progress import following
from fitserve.cli.session import connected
from fitserve.errors import InvalidRequest

if TYPE_CHECKING:
    from fitserve.client import Client
    from fitserve.schemas.models import AliasMove, Traffic

Format = Literal["fitserve", "onnx", "card", "rating-table"]
_ENDINGS: dict[Format, str] = {
    "fitserve": ".fitserve",
    "onnx": ".onnx",
    "card": ".html",
    "rating-table": ".csv",
}
_FIGURES = ("auc", "log_loss", "accuracy", "rmse", "r2", "deviance")


def show_models(
    model: Annotated[
        str | None,
        typer.Argument(metavar="[MODEL]", help="NAME for its versions, or NAME@VERSION for one."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the models or a model's versions, or show a version."""
    with connected() as client:
        if model is None:
            models = client.models()
            if as_json:
                show_json(models)
                return
            if not models:
                tell("There are no models yet. `fitserve train` makes one.")
                return
            show_table(
                ["model", "live", "latest", "aliases", "traffic", "created"],
                [
                    (
                        *(one.name, one.aliases.pop("live", None), one.latest),
                        [f"{alias}={number}" for alias, number in one.aliases.items()],
                        _describe_traffic(one.traffic),
                        one.created_at,
                    )
                    for one in models
                ],
            )
            return
        if "@" in model:
            version = client.version(model)
            if as_json:
                show_json(version)
                return
            views.show_version(version, client.model(version.model).thresholds)
            return
        versions = client.versions(model)
        if as_json:
            show_json(versions)
            return
        show_table(
            ["version", "aliases", "algorithm", *_FIGURES, "created"],
            [
                (
                    one.version,
                    one.aliases,
                    one.algorithm,
                    *map(one.metrics.get, _FIGURES),
                    one.created_at,
                )
                for one in versions
            ],
        )


def promote(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="NAME@VERSION, or NAME.")],
    version: Annotated[
        str | None,
        typer.Argument(metavar="[VERSION]", help="After NAME: a number, latest or an alias."),
    ] = None,
    alias: Annotated[str, typer.Option(help="The alias to move.")] = "live",
    threshold: Threshold = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Make a version live, or point another alias at it."""
    with connected() as client:
        reference = model if version is None else f"{model}@{version}"
        move = client.promote(reference, alias=alias, threshold=threshold, force=force)
        _show_move(client, move, as_json)


def roll_back(name: ModelName, force: Force = False, as_json: AsJson = False) -> None:
    """Undo the last move of live."""
    with connected() as client:
        _show_move(client, client.rollback(name, force=force), as_json)


def show_history(name: ModelName, as_json: AsJson = False) -> None:
    """List the moves of a model's aliases."""
    with connected() as client:
        moves = client.history(name)
        if as_json:
            show_json(moves)
            return
        show_table(
            ["time", "alias", "kind", "from", "to", "threshold", "by"],
            [
                (
                    one.created_at,
                    one.alias,
                    one.kind,
                    one.previous,
                    one.version,
                    one.threshold,
                    one.actor,
                )
                for one in moves
            ],
        )


def set_traffic(
    name: ModelName,
    split: Annotated[
        list[str] | None, option("Shares by version: 1=0.9,2=0.1.", value="SHARES")
    ] = None,
    shadow: Annotated[
        list[str] | None, option("Versions that score without answering.", value="A,B")
    ] = None,
    clear: Annotated[bool, option("End the split and the shadows.", "--clear")] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show or replace a model's split and shadows."""
    if clear and (split or shadow):
        raise typer.BadParameter("it takes no --split or --shadow.", param_hint="--clear")
    fields: dict[str, Any] = {
        "split": parse_pairs(parse_list(split), "--split", as_json=True),
        "shadow": parse_list(shadow) or [],
    }
    with connected() as client:
        is_set = split or shadow or clear
        traffic = before = client.traffic(name)
        if is_set:
            traffic = client.set_traffic(name, **fields, force=force)
        if not clear and (ended := [one for one in before.shadow if one not in traffic.shadow]):
            tell(f"No longer in shadow: {views.abridge(ended)}. `--shadow` names all that are.")
        if as_json:
            show_json(traffic)
            return
        say(f"{name}: {', '.join(_describe_traffic(traffic)) or 'live answers all requests'}.")


def export(
    model: Reference,
    output: Annotated[
        Path | None,
        option(
            "The file, or - for standard output. By default NAME-VERSION.",
            "--output",
            "-o",
            value="FILE",
        ),
    ] = None,
    format: Annotated[
        Format | None, option("By default what the file's ending says, or fitserve.")
    ] = None,
) -> None:
    """Write a version as a file for import, ONNX, a card or a rating table."""
    endings = {ending: form for form, ending in _ENDINGS.items()}
    format = format or endings.get(output.suffix.lower() if output else "", "fitserve")
    if output == Path("-") and sys.stdout.isatty():
        raise typer.BadParameter("a file is not for a terminal. Pipe it.", param_hint="--output")
    with connected() as client:
        version = client.version(model)
        if output == Path("-"):
            client.export(model, sys.stdout.buffer, format=format)
            return
        output = output or Path(f"{version.model}-{version.version}{_ENDINGS[format]}")
        client.export(model, output, format=format)
        tell(f"Wrote {version.model}@{version.version} to {output}.")


def import_version(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="An exported file, or - for standard input.")
    ],
    name: Annotated[str, option("The model that gains the version.", "--name", "-n")],
    as_json: AsJson = False,
) -> None:
    """Add an exported file as a model's next version."""
    with connected() as client:
        with following(client) as bar:
            source = sys.stdin.buffer if file == "-" else file
            version = client.import_version(name, source, on_upload=bar.on_upload)
        if as_json:
            show_json(version)
            return
        state = "live" if "live" in version.aliases else "not live"
        say(f"Imported {name}@{version.version}, which is {state}.")


def delete(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="NAME for a whole model, or NAME@VERSION.")
    ],
    alias: Annotated[str | None, option("Delete only this alias of NAME.")] = None,
    yes: Annotated[bool, option("Do not ask first.", "--yes", "-y")] = False,
) -> None:
    """Delete a model, a version or an alias."""
    with connected() as client:
        if alias is not None:
            client.delete_alias(model, alias)
            say(f"Deleted the alias {alias} of {model}.")
            return
        if "@" in model:
            version = client.version(model)
            what, act = (
                f"{version.model}@{version.version}",
                partial(client.delete_version, version),
            )
        else:
            what, act = (
                f"{client.model(model).name} with all its versions",
                partial(client.delete_model, model),
            )
        if not yes:
            if not sys.stdin.isatty():
                raise InvalidRequest(f"To delete {what} with no question, add --yes.")
            typer.confirm(f"Delete {what}?", abort=True, err=True)
        act()
        say(f"Deleted {what}.")


def _show_move(client: "Client", move: "AliasMove", as_json: bool) -> None:
    if as_json:
        show_json(move)
        return
    threshold = f", at the threshold {spell(move.threshold)}"
    if move.threshold is None:
        own = client.version(f"{move.model}@{move.version}").threshold
        threshold = "" if own is None else f", at its own threshold of {spell(own)}"
    has_moved = move.previous not in (None, move.version)
    previous = f" It was version {move.previous}." if has_moved else ""
    say(f"{move.model}@{move.alias} is now version {move.version}{threshold}.{previous}")


def _describe_traffic(traffic: "Traffic") -> list[str]:
    shares = [f"{100 * share:.3g}% to {number}" for number, share in traffic.split.items()]
    return shares + [f"version {number} in shadow" for number in traffic.shadow]
