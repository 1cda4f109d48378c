"""Fits a case with the usual library, and saves it in each peer's format. Runs in `onnx`."""

import json
import sys
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import onnxmltools
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

folder, algorithm, params = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
X, y, new = (np.load(folder / f"{name}.npy") for name in ("X", "y", "new"))
has_classes = y.dtype.kind == "i"
booster = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
estimator = {
    "logistic": LogisticRegression,
    "linear": LinearRegression,
    "boosting": lambda: booster(
        n_estimators=params["trees"], num_leaves=params["max_leaves"], verbosity=-1
    ),
    "forest": lambda: RandomForestClassifier(
        params["trees"], min_samples_leaf=params["min_samples_leaf"], random_state=0
    ),
    "svm": lambda: SVC(**params, probability=True),
    "neural_net": lambda: MLPClassifier(params["hidden"], max_iter=params["epochs"]),
}[algorithm]().fit(X, y)

np.save(
    folder / "expected.npy",
    estimator.predict_proba(new)[:, -1] if has_classes else estimator.predict(new),
)
# Without a map for each row, probabilities leave ONNX Runtime as one array, which is far quicker.
if algorithm == "boosting":
    estimator.booster_.save_model(folder / "model.bst")
    inputs = [("X", FloatTensorType([None, X.shape[1]]))]
    graph = onnxmltools.convert_lightgbm(estimator, initial_types=inputs, zipmap=False)
else:
    joblib.dump(estimator, folder / "model.joblib")
    options = {"zipmap": False} if has_classes else None
    graph = to_onnx(estimator, X[:1].astype(np.float32), options=options)
# The converter for LightGBM declares one label, and every batch would log a warning.
graph.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "rows"
(folder / "model.onnx").write_bytes(graph.SerializeToString())
