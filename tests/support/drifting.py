"""Tables that make drift hard to judge, and the rate of false alarms on them."""

import numpy as np
import polars as pl

from fitserve.evaluation.drift import measure_drift
from fitserve.tables.reading import read_matrix


def awkward_table(rows, seed):
    """Long tails, ties, gaps, rare values, and more levels than a small table shows."""
    random = np.random.default_rng(seed)
    normal, count = random.normal(size=rows), random.poisson(1.5, rows)
    return pl.DataFrame(
        {
            "normal": normal,
            "tail": random.lognormal(0, 2, rows),
            "count": count,
            "mostly_zero": (random.random(rows) < 0.03) * random.gamma(2, 100, rows),
            "gappy": pl.Series(
                np.where(random.random(rows) < 0.3, np.nan, normal**2), nan_to_null=True
            ),
            "even": "e" + pl.Series(random.integers(0, 40, rows)).cast(pl.String),
            "rare": "r" + pl.Series(random.zipf(1.4, rows) % 5000).cast(pl.String),
            "y": normal + count + random.normal(size=rows),
        }
    )


def false_alarm_rate(artifacts, sizes, repeats):
    """Return the share of samples like the training rows in which anything is flagged."""
    table, alarms = awkward_table(max(sizes) * repeats, seed=10**6).to_dict(), []
    for artifact in artifacts:
        X = read_matrix(table, artifact.reader.columns)
        outputs = artifact.predict(X)
        for size in sizes:
            for start in range(0, size * repeats, size):
                counts, rows = artifact.signals.new_counts(), slice(start, start + size)
                artifact.signals.count(X[rows], outputs[rows], artifact.profile.edges, counts)
                found = measure_drift(artifact, counts, with_bins=False)
                alarms.append(any(one.drifted for one in found))
    return np.mean(alarms)
