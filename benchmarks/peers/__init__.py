"""The peers: how each is installed, started and asked. The other files here run inside them."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.cases import PARAMS
from benchmarks.load import SERVER_CORE
from tests.support.server import is_running, wait_until

HERE = Path(__file__).parent
_FITTERS = ["scikit-learn==1.9.1", "lightgbm==4.7.0"]
# The peers inherit this. Without it, ONNX Runtime reports to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
_ONNX = ["onnxruntime==1.32.0", "skl2onnx==1.20.0", "onnxmltools==1.16.0"]
REQUIREMENTS = {
    "mlserver": [*_FITTERS, *(f"mlserver{part}==1.7.1" for part in ("", "-sklearn", "-lightgbm"))],
    "kserve": [*_FITTERS, "kserve==0.21.0"],
    "onnx": [*_FITTERS, *_ONNX, "fastapi", "uvicorn[standard]", "orjson"],
    "bare": ["httptools", "uvloop"],
}
# MLServer makes an event loop in a way that later releases of uvloop refuse.
REQUIREMENTS["mlserver"] += ["httptools", "uvloop<0.22"]


def install(name, requirements):
    """Return the folder of programs of an environment, inside fitserve's own, that has these."""
    folder, uv = Path(sys.prefix, "peers", name), [sys.executable, "-m", "uv", "--quiet"]
    if not folder.exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *requirements], check=True)
    return folder / "bin"


def run_in_onnx(script, *arguments):
    python = install("onnx", REQUIREMENTS["onnx"]) / "python"
    return subprocess.check_output([python, "-Wignore", HERE / script, *arguments], text=True)


def fit(case, folder):
    """Fit a case with scikit-learn or LightGBM, and return the folder that holds the model."""
    folder, table = Path(folder, case.name), case.table()
    folder.mkdir()
    arrays = {"X": table.drop("y").to_numpy(), "y": table["y"].to_numpy(), "new": case.new_rows()}
    for name, array in arrays.items():
        np.save(folder / name, array)
    run_in_onnx("fit.py", folder, case.algorithm, json.dumps(PARAMS[case.algorithm]))
    return folder


def as_lists(X):
    return json.dumps({"rows": X.tolist()})


def as_tensor(X, output=None):
    tensor = {"name": "X", "shape": X.shape, "datatype": "FP64", "data": X.ravel().tolist()}
    return json.dumps(
        {"id": "1", "inputs": [tensor]} | ({"outputs": [{"name": output}]} if output else {})
    )


def last_numbers(response, rows):
    """Return, for each row of an answer, its number or the probability of the last class."""
    answer = response.json()
    numbers = answer["outputs"][-1]["data"] if "outputs" in answer else answer.get("probabilities")
    return np.reshape(numbers or answer["predictions"], (rows, -1))[:, -1]


@dataclass(frozen=True)
class Peer:
    title: str
    environment: str
    batching: dict = field(default_factory=dict)

    def body(self, X, folder):
        if self.environment == "onnx":
            return as_lists(X)
        is_asked = self.environment == "mlserver" and (folder / "model.joblib").exists()
        return as_tensor(X, "predict_proba" if is_asked else None)

    @contextmanager
    def serve(self, folder):
        """Yield the address to predict at. Afterwards, all of the server's processes are gone."""
        programs, port = install(self.environment, REQUIREMENTS[self.environment]), _free_port()
        command = [programs / "python", HERE / f"{self.environment}_server.py", folder, str(port)]
        if self.environment == "mlserver":
            command = [programs / "mlserver", "start", self._configure(folder, port)]
        log = folder / "server.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                ["taskset", "-c", str(SERVER_CORE), *command],
                cwd=folder,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        url = f"http://127.0.0.1:{port}/v2/models/m"

        def is_ready():
            assert server.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/ready", trust_env=False).is_success

        try:
            wait_until(is_ready)
            yield f"{url}/infer"
        finally:
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                family = psutil.Process(server.pid).children(recursive=True)
                os.killpg(server.pid, signal.SIGKILL)
                server.wait()
                wait_until(lambda: not any(map(is_running, family)))

    def _configure(self, folder, port):
        is_booster = (folder / "model.bst").exists()
        runtime = (
            "mlserver_lightgbm.LightGBMModel" if is_booster else "mlserver_sklearn.SKLearnModel"
        )
        uri = "model.bst" if is_booster else "model.joblib"
        model = {"name": "m", "implementation": runtime, "parameters": {"uri": uri}}
        settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": _free_port()}
        settings |= {"parallel_workers": 0, "debug": False, "metrics_endpoint": None}
        (folder / "model-settings.json").write_text(json.dumps(model | self.batching))
        (folder / "settings.json").write_text(json.dumps(settings | {"gzip_enabled": False}))
        return folder


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


MODEL_SERVERS = [
    Peer("MLServer 1.7.1", "mlserver"),
    Peer(
        "the same with adaptive batching",
        "mlserver",
        {"max_batch_size": 32, "max_batch_time": 0.002},
    ),
    Peer("KServe 0.21", "kserve"),
]
BARE = Peer("a socket that answers at once", "bare")
BY_HAND = Peer("FastAPI with ONNX Runtime", "onnx")
