"""The `fitserve` command. Each subcommand imports what it needs, so that `--help` is quick."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fitserve.errors import FitserveError

if TYPE_CHECKING:
    from fitserve.settings import Settings

app = typer.Typer(
    help="Post a table; get a versioned, honestly evaluated, very fast prediction endpoint.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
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


@app.command()
def worker() -> None:
    """Run a training worker alone."""
    with _prepared() as settings:
        from fitserve.worker.main import run_worker

        run_worker(settings)


@app.command()
def migrate() -> None:
    """Bring the database up to date."""
    with _prepared():
        typer.echo("The database is up to date.")


@app.command()
def backup(path: Annotated[Path, typer.Argument(help="The new file to write.")]) -> None:
    """Write the database and the store to one file. The service may be running."""
    with _configured() as settings:
        from fitserve.backup.writing import write_backup

        # As at Ctrl-C, the unfinished file is then removed.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        write_backup(settings, path)
        typer.echo(f"Wrote {path} ({path.stat().st_size:,} bytes). The admin key is not in it.")


@app.command()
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
