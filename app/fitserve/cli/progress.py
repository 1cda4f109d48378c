"""One bar on standard error for an upload and then its job, if that is a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

import typer

from fitserve.cli.output import make_console, safe, spell, tell
from fitserve.cli.session import ExitCode

if TYPE_CHECKING:
    from rich.progress import Progress

    from fitserve.client import Client
    from fitserve.schemas.training import Job

_SECONDS_OF_SILENCE = 10


class Bar:
    def __init__(self, progress: "Progress | None") -> None:
        self._progress = progress
        self.job: Job | None = None
        self._patient_until = monotonic() + _SECONDS_OF_SILENCE

    def on_upload(self, sent: int, total: int) -> None:
        if sent < total:
            self._show("Uploading", sent / total, f"{sent / 1e6:,.0f} of {total / 1e6:,.0f} MB")
        else:
            self._show("Working", None)

    def on_job(self, job: "Job") -> None:
        self.job = job
        if job.status == "queued":
            if not self._progress and monotonic() > self._patient_until:
                self._patient_until = inf
                tell(f"Job {job.id} is still waiting for a worker.", label="fitserve")
            return self._show("Waiting for a worker", None)
        note = ""
        if best := job.best:
            note = f"best of {best.candidates}: {best.algorithm}, {best.metric} {spell(best.score)}"
        return self._show("Training" if job.kind == "train" else "Predicting", job.progress, note)

    def _show(self, stage: str, share: float | None, note: str = "") -> None:
        if not (progress := self._progress):
            return
        if not progress.tasks or progress.tasks[0].description != stage:
            for task in progress.task_ids:
                progress.remove_task(task)
            progress.add_task(stage, total=None if share is None else 1, note="")
        progress.update(progress.task_ids[0], completed=share, note=safe(note))


@contextmanager
def following(client: "Client", *, cancels: bool = True) -> Iterator[Bar]:
    """Ctrl-C cancels the job that the bar has been told of, unless it is only being watched."""
    bar = Bar(progress := _make_progress() if sys.stderr.isatty() else None)
    try:
        with progress or nullcontext():
            yield bar
    except KeyboardInterrupt as error:
        if bar.job and not bar.job.has_ended:
            if cancels:
                client.cancel(bar.job)
            tell(f"Job {bar.job.id} {'is cancelled' if cancels else 'goes on'}.", label="fitserve")
        raise typer.Exit(ExitCode.INTERRUPTED) from error


def _make_progress() -> "Progress":
    from rich import progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=make_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
