"""`fitserve jobs`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fitserve.cli import views
from fitserve.cli.options import AsJson, option
from fitserve.cli.output import say, show_facts, show_json, show_table, tell
from fitserve.cli.progress import following
from fitserve.cli.session import connected
from fitserve.errors import InvalidRequest, quote

if TYPE_CHECKING:
    from fitserve.client import Client
    from fitserve.schemas.training import Job

app = typer.Typer(name="jobs")

JobId = Annotated[
    str, typer.Argument(metavar="ID", help="A job's id, or the start of a recent one's.")
]
_SHOWN_OF_AN_ID, _WHOLE_ID, _RECENT = 8, 32, 1000


@app.callback(invoke_without_command=True)
def list_jobs(
    context: typer.Context,
    model: Annotated[str | None, option("Only this model's.")] = None,
    status: Annotated[
        str | None, option("queued, running, succeeded, failed or cancelled.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List the latest jobs, or show, wait for or cancel one."""
    if context.invoked_subcommand:
        return
    filters: dict[str, Any] = {"model": model, "status": status}
    with connected() as client:
        jobs = client.jobs(**filters, limit=limit)
        if as_json:
            show_json(jobs)
            return
        if not jobs:
            tell("There are no such jobs.")
            return
        show_table(
            ["id", "kind", "model", "status", "created", "seconds"],
            [
                (
                    job.id[:_SHOWN_OF_AN_ID],
                    job.kind,
                    _name(job),
                    _status(job),
                    job.created_at,
                    _seconds(job),
                )
                for job in jobs
            ],
        )


@app.command()
def show(job: JobId, as_json: AsJson = False) -> None:
    """Show a job, with its error or its warnings."""
    with connected() as client:
        found = _find(client, job)
        if as_json:
            show_json(found)
            return
        show_facts(
            {
                "id": found.id,
                "kind": found.kind,
                "model": _name(found),
                "status": _status(found),
                "error": found.error,
                "created": found.created_at,
                "seconds": _seconds(found),
                "dataset": found.dataset,
                "result": found.result,
                "promotion": found.promotion_reason,
                "warnings": " ".join(found.warnings),
            }
        )


@app.command()
def wait(job: JobId, as_json: AsJson = False) -> None:
    """Wait until a job ends. Ctrl-C leaves it running."""
    with connected() as client:
        wait_and_show(client, _find(client, job), cancels=False, as_json=as_json)


@app.command()
def cancel(job: JobId, as_json: AsJson = False) -> None:
    """Stop a job."""
    with connected() as client:
        cancelled = client.cancel(_find(client, job))
        show_json(cancelled) if as_json else say(f"Job {cancelled.id} is cancelled.")


def wait_and_show(client: "Client", job: "Job", *, cancels: bool, as_json: bool) -> None:
    from fitserve.client import JobFailed

    try:
        with following(client, cancels=cancels) as bar:
            job = client.wait(job, on_progress=bar.on_job)
    except JobFailed as error:
        if as_json:
            show_json(error.job)
        raise
    if as_json:
        show_json(job)
        return
    if job.result:
        say(f"{_name(job)} has predicted. The result is dataset:{job.result}.")
        return
    version = client.version(job)
    say(
        f"Trained {_name(job)} ({version.algorithm}) on {version.rows:,} rows in {_seconds(job)} s."
    )
    # A promotion that was asked for and declined has its reason among the warnings.
    asked = version.request.get("promote")
    if job.promoted:
        say(f"It is live. {job.promotion_reason}" if asked == "if_better" else "It is live.")
    else:
        say("It is not live." + f" `fitserve promote {_name(job)}` makes it so." * (not asked))
    typer.echo()
    show_facts(
        {
            "features": views.abridge([one.name for one in version.features]),
            "left out": views.describe_exclusions(version),
            "threshold": version.threshold,
        }
    )
    if version.metrics:
        views.show_headline(client.report(job))


def _find(client: "Client", start: str) -> "Job":
    if len(start) >= _WHOLE_ID or not start:
        return client.job(start)
    found = [job for job in client.jobs(limit=_RECENT) if job.id.startswith(start)]
    if len(found) > 1:
        raise InvalidRequest(f"{len(found)} jobs' ids start with {quote(start)}. Give more of it.")
    return found[0] if found else client.job(start)


def _name(job: "Job") -> str:
    return f"{job.model}@{job.version}" if job.version else job.model


def _status(job: "Job") -> str:
    return f"running {job.progress:.0%}" if job.status == "running" else job.status


def _seconds(job: "Job") -> str | None:
    if not (job.started_at and job.finished_at):
        return None
    return f"{(job.finished_at - job.started_at).total_seconds():,.1f}"
