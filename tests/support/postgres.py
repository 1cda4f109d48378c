"""A PostgreSQL server of the tests' own."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psycopg
import pytest
from psycopg.errors import DuplicateDatabase


def require(found, what):
    """Skip a test that lacks a program, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


class Postgres:
    def __init__(self, folder):
        candidates = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")]
        self._control = require(candidates[0], "PostgreSQL")
        self._folder = folder
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://fitserve@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "-o", "--username fitserve --auth trust --encoding UTF8 --no-sync")

    def database(self, name):
        """Return the URL of a database, which is made if it is new."""
        with psycopg.connect(self.url, autocommit=True) as link, suppress(DuplicateDatabase):
            link.execute(f'CREATE DATABASE "{name}"')
        return f"{self.url.removesuffix('postgres')}{name}"

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._folder} -F -N 300"
        self._run("start", "-o", options, "-l", self._folder / "log")

    def stop(self, mode="fast"):
        self._run("stop", "-m", mode)

    def _run(self, *arguments):
        command = [self._control, "-s", "-w", "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder)


@contextmanager
def running_postgres():
    with TemporaryDirectory() as folder:
        postgres = Postgres(Path(folder))
        postgres.start()
        try:
            yield postgres
        finally:
            with suppress(subprocess.CalledProcessError):
                postgres.stop("immediate")
