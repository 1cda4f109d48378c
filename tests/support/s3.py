"""An S3 server of the tests' own: SeaweedFS, on loopback."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.postgres import require
from tests.support.server import ROOT, wait_until

_KEY, _SECRET = "tests", "the-tests-secret"


class S3:
    def __init__(self, folder):
        search = os.pathsep.join([str(ROOT / ".venv/seaweedfs/bin"), os.environ["PATH"]])
        self._program = require(shutil.which("weed", path=search), "SeaweedFS (`weed`)")
        self._folder, self._process = folder, None
        names = [
            f"{part}.port{kind}"
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        with ExitStack() as stack:
            probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
            self._ports = {
                name: one.getsockname()[1] for name, one in zip(names, probes, strict=True)
            }
        # With credentials given, no client looks for them on the network.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ALLOW_HTTP": "true",
        }
        user = {
            "name": _KEY,
            "credentials": [{"accessKey": _KEY, "secretKey": _SECRET}],
            "actions": ["Admin"],
        }
        (folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def open(self, prefix):
        """Return the objects under `s3://fitserve/PREFIX`."""
        return S3Store(
            "fitserve",
            prefix=prefix,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=_KEY,
            secret_access_key=_SECRET,
            region="us-east-1",
            client_options={"allow_http": True, "timeout": timedelta(seconds=5)},
            retry_config={"max_retries": 0},
        )

    def start(self):
        options = self._ports | {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": self._folder / "filer.sock",
            "s3": "true",
            "s3.config": self._folder / "users.json",
            "s3.localSocket": self._folder / "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self._folder / "log").open("a") as log:
            command = [
                self._program,
                "server",
                *(f"-{name}={value}" for name, value in options.items()),
            ]
            self._process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=os.environ | {"TMPDIR": str(self._folder)},
                stdout=log,
                stderr=log,
            )
        wait_until(self._takes_writes)

    def _takes_writes(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        # The first write makes the bucket.
        with suppress(BaseError, OSError):
            return self.open("probe").put("probe", bytes(5000))

    def stop(self):
        self._process.kill()
        self._process.wait()
        # It has no option for the place of these.
        for port in self._ports.values():
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)


@contextmanager
def running_s3():
    """While it runs, this process and those that it starts have its address and its key."""
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        s3 = S3(Path(folder))
        for name, value in s3.environment.items():
            patch.setenv(name, value)
        try:
            s3.start()
            yield s3
        finally:
            s3.stop()
