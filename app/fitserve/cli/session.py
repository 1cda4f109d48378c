"""A command's dealings with the server: its client, its warnings, and how it ends."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import typer

from fitserve.cli.output import tell
from fitserve.errors import (
    FitserveError,
    Forbidden,
    NotFound,
    Overloaded,
    RateLimited,
    Unauthorized,
    Unavailable,
)

if TYPE_CHECKING:
    from fitserve.client import Client


class ExitCode(IntEnum):
    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    KEY = 4
    NOT_FOUND = 5
    JOB_FAILED = 6
    DRIFTED = 7
    INTERRUPTED = 130
    BROKEN_PIPE = 141


# The server's advice is for a request, and here there is a flag for the same.
_AS_FLAGS = {
    r"`\?(\w+)=([^`]*)`": lambda match: f"`--{match[1].replace('_', '-')} {match[2]}`",
    r"`(date_format|header_line|sheet|separator|task|top_k|strict)`": (
        lambda match: f"`--{match[1].replace('_', '-')}`"
    ),
    r'"force": true': lambda _: "--force",
    r" With curl, send a file .*": lambda _: "",
    r"Send `Authorization: Bearer KEY`\. ": lambda _: "",
    r"GET /(models|jobs|keys|datasets) lists": lambda match: f"`fitserve {match[1]}` lists",
    r"PUT /models/(\S+)/aliases/live": lambda match: f"`fitserve promote {match[1]}@VERSION`",
}


@contextmanager
def connected() -> Iterator["Client"]:
    """Expected failures end the command with one line, after any warnings."""
    from fitserve.client import Client, FitserveWarning

    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", FitserveWarning)
            try:
                # At a prompt, it is better to hear soon that the server is down.
                with Client(retries=2) as client:
                    yield client
                sys.stdout.flush()
            finally:
                for text in dict.fromkeys(str(one.message) for one in caught):
                    tell(text, label="warning", color="yellow")
    except BrokenPipeError as error:
        # Python flushes once more as it ends, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(ExitCode.BROKEN_PIPE) from error
    except (FitserveError, OSError) as error:
        tell(_describe(error), label="fitserve", color="red")
        raise typer.Exit(_exit_code(error)) from error


def open_table(client: "Client", file: str) -> Any:
    """Return what the client takes for a FILE argument."""
    if file.startswith("dataset:"):
        return client.dataset(file.removeprefix("dataset:"))
    return sys.stdin.buffer if file == "-" else file


def _describe(error: Exception) -> str:
    from fitserve.client import JobFailed

    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    text = str(error)
    for pattern, flag in _AS_FLAGS.items():
        text = re.sub(pattern, flag, text)
    if isinstance(error, JobFailed) and error.job.error:
        return f"Job {error.job.id} failed. {text}"
    return text


def _exit_code(error: Exception) -> ExitCode:
    from fitserve.client import JobFailed

    if isinstance(error, JobFailed):
        return ExitCode.JOB_FAILED
    if isinstance(error, Unavailable | Overloaded | RateLimited):
        return ExitCode.UNAVAILABLE
    if isinstance(error, Unauthorized | Forbidden):
        return ExitCode.KEY
    return (
        ExitCode.NOT_FOUND if isinstance(error, NotFound | FileNotFoundError) else ExitCode.REFUSED
    )
