"""The `fitserve` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fitserve.cli import datasets, jobs, keys, predicting, registry, reports, training
from fitserve.errors import FitserveError

if TYPE_CHECKING:
    from fitserve.settings import Settings

app = typer.Typer(
    help="Post a table; get a versioned, honestly evaluated, very fast prediction endpoint.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    epilog="Commands talk to the server at FITSERVE_URL (http://127.0.0.1:8000), with the key in "
    "FITSERVE_API_KEY or else the one in the data folder.",
)
_USING, _MANAGING, _RUNNING = "Train and predict", "Manage", "Run the service"

app.command(rich_help_panel=_USING)(training.train)
app.command(rich_help_panel=_USING)(training.retrain)
app.command(rich_help_panel=_USING)(predicting.predict)
app.command(rich_help_panel=_USING)(reports.evaluate)
app.command(rich_help_panel=_USING)(reports.compare)
app.command(rich_help_panel=_USING)(reports.outcomes)
app.command(rich_help_panel=_USING)(reports.drift)
app.command(rich_help_panel=_USING)(keys.console)
app.command("models", rich_help_panel=_MANAGING)(registry.show_models)
app.command(rich_help_panel=_MANAGING)(registry.promote)
app.command("rollback", rich_help_panel=_MANAGING)(registry.roll_back)
app.command("history", rich_help_panel=_MANAGING)(registry.show_history)
app.command("traffic", rich_help_panel=_MANAGING)(registry.set_traffic)
app.command(rich_help_panel=_MANAGING)(registry.export)
app.command("import", rich_help_panel=_MANAGING)(registry.import_version)
app.command(rich_help_panel=_MANAGING)(registry.delete)
for group in (jobs.app, datasets.app, keys.app):
    app.add_typer(group, rich_help_panel=_MANAGING)


def _show_release(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"fitserve {version('fitserve')}")
        raise typer.Exit


@app.callback()
def _take_options(
    _: Annotated[
        bool, typer.Option("--version", help="Show the release.", callback=_show_release)
    ] = False,
) -> None:
    """Typer gives the command itself options only through a callback."""


@app.command(rich_help_panel=_RUNNING)
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="The number of API processes.")] = 1,
    worker: Annotated[bool, typer.Option(help="Whether to run a training worker too.")] = True,
    example: Annotated[
        bool, typer.Option("--example", help="Train `iris` if the registry is empty.")
    ] = False,
) -> None:
    """Migrate the database, then run the API and a training worker."""
    with _prepared() as settings:
        from fitserve.cli.serve import run_service

        run_service(settings, host, port, workers, with_worker=worker, with_example=example)


@app.command(rich_help_panel=_RUNNING)
def worker() -> None:
    """Run a training worker alone."""
    with _prepared() as settings:
        from fitserve.worker.main import run_worker

        run_worker(settings)


@app.command(rich_help_panel=_RUNNING)
def migrate() -> None:
    """Bring the database up to date."""
    with _prepared():
        typer.echo("The database is up to date.")


@app.command(rich_help_panel=_RUNNING)
def backup(path: Annotated[Path, typer.Argument(help="The new file to write.")]) -> None:
    """Write the database and the store to one file. The service may be running."""
    with _configured() as settings:
        from fitserve.backup.writing import write_backup

        # As at Ctrl-C, the unfinished file is then removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        write_backup(settings, path)
        typer.echo(f"Wrote {path} ({path.stat().st_size:,} bytes). The admin key is not in it.")


@app.command(rich_help_panel=_RUNNING)
def restore(path: Annotated[Path, typer.Argument(help="A file from `fitserve backup`.")]) -> None:
    """Load a backup into an empty installation. Its service may be running."""
    with _configured() as settings:
        from fitserve.backup.restoring import restore_backup

        taken = restore_backup(settings, path)
        typer.echo(f"Restored the backup of {taken:%Y-%m-%d %H:%M %Z}, but for the admin key.")


@contextmanager
def _prepared() -> Iterator["Settings"]:
    """Read the settings and migrate."""
    with _configured() as settings:
        from fitserve.registry import migrate
        from fitserve.registry.database import Database

        database = Database(settings)
        migrate.migrate(database)
        database.engine.dispose()
        yield settings


@contextmanager
def _configured() -> Iterator["Settings"]:
    """Read the settings. Expected failures end the command with one line."""
    from importlib.metadata import version

    from pydantic import ValidationError

    from fitserve.settings import Settings

    # Whatever the service writes is private to its user.
    os.umask(0o077)
    try:
        try:
            settings = Settings()
        except ValidationError as error:
            faults = (
                f"FITSERVE_{str(one['loc'][0]).upper()}: {one['msg']}." for one in error.errors()
            )
            raise FitserveError(" ".join(faults)) from error
        if not os.access(Path(__file__).parent, os.W_OK):
            # Both libraries need a folder to write to, and there may be no home folder either.
            cache = settings.folder("cache") / version("fitserve")
            os.environ.setdefault("NUMBA_CACHE_DIR", str(cache / "numba"))
            os.environ.setdefault("MPLCONFIGDIR", str(cache / "matplotlib"))
        yield settings
    except (FitserveError, OSError) as error:
        cause = getattr(error.__cause__, "orig", None)
        typer.echo(
            f"fitserve: {error}{f' ({str(cause).splitlines()[0]})' if cause else ''}", err=True
        )
        raise typer.Exit(1) from error
