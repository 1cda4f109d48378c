"""FastAPI around ONNX Runtime, as one who cared for speed would write it. Runs in `onnx`."""

import sys
from pathlib import Path

import numpy as np
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response
from onnx_session import open_model

predict = open_model(Path(sys.argv[1]))
app = FastAPI()


@app.get("/v2/models/m/ready")
async def ready():
    return True


@app.post("/v2/models/m/infer")
async def infer(request: Request):
    outputs = predict(np.array(orjson.loads(await request.body())["rows"], dtype=np.float32))
    answer = dict(zip(("predictions", "probabilities"), outputs, strict=False))
    return Response(
        orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json"
    )


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=False, proxy_headers=False)
