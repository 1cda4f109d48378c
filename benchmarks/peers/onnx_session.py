"""ONNX Runtime on one thread. As a script, it prints its seconds for 1 row and for all."""

import sys
import timeit
from pathlib import Path

import numpy as np
import onnxruntime


def open_model(folder):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    outputs = [output.name for output in session.get_outputs()]
    return lambda X: session.run(outputs, {"X": X})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    predict, new = open_model(folder), np.load(folder / "new.npy").astype(np.float32)
    for rows, calls in ((new[:1], 500), (new, 5)):
        print(min(timeit.repeat(lambda X=rows: predict(X), number=calls, repeat=20)) / calls)
