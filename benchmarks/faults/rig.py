"""Two API processes and two workers, each worker with a data folder as if on its own machine."""

import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest
from obstore.store import from_url

from tests.support.postgres import running_postgres
from tests.support.s3 import running_s3
from tests.support.server import Command, Server, is_running, wait_until


class Rig:
    def __init__(self, root, disk, postgres, s3, settings):
        self.root, self.disk, self.postgres, self.s3 = root, disk, postgres, s3
        self.settings = settings | {
            "database_url": postgres.url if postgres else f"sqlite:///{disk}/registry.db",
            "storage_url": "s3://fitserve/faults" if s3 else (disk / "store").as_uri(),
        }
        self.workers = [None, None]
        self.server = Server(root, "--workers", "2", "--no-worker", **self._on("api"))
        for place in range(2):
            self.start_worker(place)
        self.objects = from_url(self.settings["storage_url"])

    def _on(self, machine):
        return self.settings | {"data_dir": self.disk / machine}

    def start_worker(self, place):
        self.workers[place] = Command(self.root, "worker", **self._on(f"worker-{place}"))

    def wait_for_workers(self):
        for worker in self.workers:
            worker.wait_for("worker ready")

    def apis(self):
        found = psutil.Process(self.server.process.pid).children()
        return [one for one in found if is_running(one) and "spawn_main" in _command_line(one)]

    def processes(self):
        """Return every process that was started with the rig's environment, orphans included."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = process.environ().get("FITSERVE_DATA_DIR", "").startswith(str(self.disk))
                found += [process] * (is_ours and is_running(process))
        return found

    def strays(self):
        commands = [psutil.Process(one.process.pid) for one in (self.server, *self.workers)]
        family = {*commands, *(one for head in commands for one in head.children(recursive=True))}
        return [one for one in self.processes() if one not in family]

    def temporary_files(self):
        """Return scratch files, and the marks and sockets that no living process has open."""
        held = set()
        for process in self.processes():
            with suppress(psutil.Error):
                paths = [Path(one.path) for one in process.open_files()]
                held |= {*paths, *(path.parent for path in paths)}
        marks = {*self.disk.glob("*/workers/*"), *self.root.glob("tmp/*")}
        return [*self.disk.glob("*/scratch/*"), *marks - held]

    def stop(self):
        for command in (self.server, *self.workers):
            with suppress(ProcessLookupError):
                os.killpg(command.process.pid, signal.SIGCONT)
            command.stop()
        wait_until(lambda: not self.processes())

    def logs(self):
        return "".join(path.read_text() for path in self.root.glob("output-*.log"))


def _command_line(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@contextmanager
def running_rig(database, *, small_disk=False, **settings):
    """With `small_disk`, which needs the right to mount, the data's disk can be filled."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory()))
        for name in ("disk", "tmp"):
            (root / name).mkdir()
        if small_disk:
            subprocess.run(
                ["mount", "-t", "tmpfs", "-o", "size=400m", "none", root / "disk"], check=True
            )
            stack.callback(subprocess.run, ["umount", "--lazy", root / "disk"])
        postgres = s3 = None
        if database == "postgresql":
            postgres, s3 = (
                stack.enter_context(running_postgres()),
                stack.enter_context(running_s3()),
            )
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("TMPDIR", str(root / "tmp"))
        rig = Rig(root, root / "disk", postgres, s3, settings)
        stack.callback(rig.stop)
        try:
            yield rig
        except BaseException as error:
            error.add_note(rig.logs()[-20_000:])
            raise
