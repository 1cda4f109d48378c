"""`fitserve keys` and `fitserve console`."""

from typing import Annotated, Literal

import typer

from fitserve.cli.options import AsJson, option, parse_list
from fitserve.cli.output import say, show_json, show_table, tell
from fitserve.cli.session import connected

app = typer.Typer(name="keys")


@app.callback(invoke_without_command=True)
def list_keys(context: typer.Context, as_json: AsJson = False) -> None:
    """List, create or revoke keys."""
    if context.invoked_subcommand:
        return
    with connected() as client:
        keys = client.keys()
        if as_json:
            show_json(keys)
            return
        if not keys:
            tell("There is only the admin key. `fitserve keys create` makes others.")
            return
        show_table(
            ["id", "name", "scope", "models", "rate", "created"],
            [
                (
                    one.id,
                    one.name,
                    one.scope,
                    one.models or "all",
                    one.rate_limit and f"{one.rate_limit:g}/s",
                    one.created_at,
                )
                for one in keys
            ],
        )


@app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Who will hold it.")],
    scope: Annotated[
        Literal["predict", "read", "train", "admin"],
        typer.Option(help="Each includes those before it."),
    ] = "predict",
    models: Annotated[
        list[str] | None, option("The only models that it sees.", value="A,B")
    ] = None,
    rate_limit: Annotated[float | None, option("The most requests a second.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a key, and print its secret, this once."""
    with connected() as client:
        key = client.create_key(name, scope, models=parse_list(models), rate_limit=rate_limit)
        if as_json:
            show_json(key)
            return
        tell(f"Made the key {key.id}, with the scope {key.scope}. Its secret is not shown again:")
        say(key.key)


@app.command()
def revoke(key: Annotated[str, typer.Argument(metavar="ID", help="A key's id.")]) -> None:
    """Stop a key from working."""
    with connected() as client:
        client.delete_key(key)
        say(f"Revoked the key {key}.")


def console() -> None:
    """Print a link that signs a browser in to the console, once."""
    with connected() as client:
        say(client.console_link())
