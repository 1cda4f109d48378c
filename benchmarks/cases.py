"""The models that the serving benchmarks fit, in fitserve and in its peers alike."""

from dataclasses import dataclass

import numpy as np

from benchmarks.harness import numeric_table

PARAMS = {
    "logistic": {"alpha": 1e-4},
    "linear": {},
    "boosting": {"trees": 300, "max_leaves": 31, "early_stopping": False},
    "forest": {"trees": 100, "min_samples_leaf": 5},
    "svm": {"C": 1, "gamma": 0.05},
    "neural_net": {"hidden": [128, 64], "epochs": 10},
}


@dataclass(frozen=True)
class Case:
    algorithm: str
    width: int = 20
    classes: int = 2
    """0 for a regression."""
    rows: int = 30_000

    @property
    def name(self):
        return f"{self.algorithm}-{self.width}-{self.classes}"

    @property
    def title(self):
        details = [f"{self.width} features"] * (self.width != 20)
        details += {0: ["regression"], 2: []}.get(self.classes, [f"{self.classes} classes"])
        return ", ".join([f"`{self.algorithm}`", *details])

    def table(self):
        table = numeric_table(self.rows, self.width)
        y = table["label"].cast(int) if self.classes else table["y"]
        if self.classes > 2:
            y = (table["y"].rank("ordinal") - 1).cast(int) * self.classes // self.rows
        return table.drop("y", "label").with_columns(y=y)

    def new_rows(self, rows=1000):
        return np.random.default_rng(1).normal(size=(rows, self.width))

    def train(self, server):
        return server.train(
            self.table(),
            name=self.name,
            target="y",
            task="classification" if self.classes else "regression",
            algorithm=self.algorithm,
            params=PARAMS[self.algorithm],
            validation={"method": "holdout"},
        )


HEADLINE = [Case("logistic"), Case("boosting"), Case("forest")]
OTHERS = [
    Case("svm", rows=3000),
    Case("neural_net"),
    Case("linear", classes=0),
    Case("boosting", classes=0),
    Case("logistic", classes=26),
    Case("forest", classes=26, rows=10_000),
    Case("logistic", width=5),
    Case("boosting", width=5),
    Case("logistic", width=500, rows=5000),
    Case("boosting", width=500, rows=5000),
]
