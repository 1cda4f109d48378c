"""KServe around the fitted estimator, as its own runtimes have it. Runs in `kserve`."""

import logging
import sys
from pathlib import Path

import joblib
import kserve
import lightgbm
import uvicorn
from kserve.utils.utils import get_predict_input, get_predict_response

folder = Path(sys.argv[1])
if (folder / "model.bst").exists():
    estimate = lightgbm.Booster(model_file=folder / "model.bst").predict
else:
    estimate = joblib.load(folder / "model.joblib").predict_proba


class Model(kserve.Model):
    async def predict(self, payload, headers=None):
        return get_predict_response(payload, estimate(get_predict_input(payload)), self.name)


class OnLoopback(uvicorn.Config):
    """KServe has no setting for its address, nor for its log of requests."""

    def __init__(self, app, **options):
        super().__init__(app, **options | {"host": "127.0.0.1", "access_log": False})


uvicorn.Config = OnLoopback
logging.disable(logging.INFO)
model = Model("m")
model.ready = True
server = kserve.ModelServer(int(sys.argv[2]), enable_grpc=False, enable_latency_logging=False)
server.start([model])
