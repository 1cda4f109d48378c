"""Mutates exported files, and uses every mutant that the checks let through.

NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=EMPTY_FOLDER python -m tests.support.fuzz SEED COUNT FILE...
"""

import json
import sys
import warnings
from collections import Counter
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from random import Random

import numpy as np

from fitserve.errors import InvalidModelFile, InvalidRequest, RowError
from fitserve.evaluation.drift import measure_drift
from fitserve.schemas.predictions import ScoreOptions
from fitserve.scoring.answers import Answer
from fitserve.scoring.columns import Category, Date, Word
from fitserve.scoring.features import Codes
from fitserve.serving.package import read_package
from fitserve.serving.watching.notebook import Notebook
from tests.support.model_files import as_entry, places, put_together, take_apart

WHOLE = [-(2**31), -3, -2, -1, 0, 1, 2, 3, 7, 64, 255, 256, 10**6, 2**31 - 1]
REAL = [*WHOLE, 0.5, -0.0, 5e-324, 1e-300, 1e30, 1e308, -1e308, np.inf, -np.inf, np.nan]
ODD = [None, True, False, "", "%d%d", "x", [], {}, [[0, 0]], 2**63, 10**30, 1.5]
DTYPES = ["<f8", "<f4", ">f8", "<i8", "<i4", ">i4", "<u8", "u1", "?", "<f2", "<c16", "<U2", "O"]


def change_document(random, document):
    spots = list(places(document))
    if not spots:
        return
    # Each field is as likely as any other, however many values its lists have.
    field = random.choice(sorted({key if isinstance(key, str) else "" for _, key in spots}))
    alike = [(own, key) for own, key in spots if (key if isinstance(key, str) else "") == field]
    owner, key = random.choice(alike)
    value, way = owner[key], random.random()
    if way < 0.1:
        del owner[key]
    elif way < 0.2:
        owner[key] = deepcopy(random.choice(ODD))
    elif way < 0.4 or isinstance(value, str | dict | None):
        other, at = random.choice(alike if random.random() < 0.8 else spots)
        owner[key] = deepcopy(other[at])
    elif isinstance(value, list):
        owner[key] = random.choice([value[1:], value[:-1], value[::-1], value + value[-1:], []])
    elif isinstance(value, bool):
        owner[key] = not value
    else:
        extreme = random.choice(WHOLE if isinstance(value, int) else REAL)
        owner[key] = random.choice([value + 1, value - 1, -value, extreme, extreme])


def change_array(random, array):
    way = random.random()
    if way < 0.08:
        return array.astype(random.choice(DTYPES))
    if way < 0.25 or not array.size:
        shapes = [array[1:], array[:-1], array[:0], array[..., :-1], array[::-1], array.T]
        return random.choice([*shapes, array[None], np.concatenate([array, array[-1:]])])
    array = array.copy()
    flat = array.reshape(-1)
    for _ in range(random.choice([1, 1, 1, 2, 8])):
        at = random.choice([0, -1, random.randrange(len(flat)), random.randrange(len(flat))])
        extreme = random.choice(REAL if array.dtype.kind == "f" else WHOLE)
        near = [flat[at].item() + 1, flat[at].item() - 1, random.choice(flat), len(flat)]
        with suppress(OverflowError):
            flat[at] = random.choice([*near, extreme, extreme])
    return array


def change_bytes(random, content):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 6])):
        # Headers are at the start of an entry, and the zip's directory is at its end.
        at = random.choice(
            [random.randrange(128), -1 - random.randrange(400), random.getrandbits(31)]
        )
        content[at % len(content)] = random.choice([0, 255, ord("9"), random.randrange(256)])
    return bytes(content[: random.randrange(len(content))] if random.random() < 0.1 else content)


class Specimen:
    def __init__(self, content):
        self.content, self.values = content, take_apart(content)
        self.entries = {name: as_entry(name, value) for name, value in self.values.items()}
        self.arrays = [name for name in self.entries if name.endswith(".npy")]

    def mutate(self, random):
        if random.random() < 0.07:
            return change_bytes(random, self.content)
        documents = ["manifest.json"] * 8 + ["details.json", "report.json", "evidence.npz"]
        names = [
            random.choice(random.choice([self.arrays, documents]))
            for _ in range(random.choice([1, 1, 1, 2]))
        ]
        return put_together(self.entries | {name: self.change(random, name) for name in names})

    def change(self, random, name):
        if random.random() < 0.07:
            return change_bytes(random, self.entries[name])
        value = self.values[name]
        if name.endswith(".npy"):
            return change_array(random, value)
        if name.endswith(".npz"):
            key = random.choice(list(value))
            return value | {key: change_array(random, value[key])}
        change_document(random, document := json.loads(self.entries[name]))
        return document


def awkward_rows(artifact, count):
    """Rows with every level, unseen ones, gaps and far-out numbers."""
    random, columns = Random(0), {}
    for column in artifact.features:
        if isinstance(column, Category):
            values = [*column.levels[:20], *column.levels[-3:], "never seen"]
        elif isinstance(column, Word):
            values = ["late and broken", "good", "", "never seen"]
        elif isinstance(column, Date):
            values = ["2024-02-29T13:00:00", "0001-01-01", "9999-12-31"]
        else:
            values = [column.low, column.high, 0, 40, 3 * (column.high or 1)]
        columns[column.name] = random.choices([*values, None], k=count)
    scales = dict.fromkeys(artifact.reader.names, 1.0)
    return [scales | {name: own[row] for name, own in columns.items()} for row in range(count)]


def use(artifact):
    """Return whether it had an answer for every row."""
    rows = awkward_rows(artifact, 130)
    interval = 0.5 if all(target.conformal for target in artifact.targets) else None
    calls = [
        (rows, ScoreOptions(interval=interval)),
        (rows[:3], ScoreOptions(explain=True)),
        ([artifact.example], ScoreOptions(interval=interval, explain=True)),
    ]
    answered = 0
    for some, options in calls:
        # A row may have no finite prediction, and the held-out rows may be too few.
        with suppress(RowError, InvalidRequest):
            answer = Answer(artifact, artifact.reader.from_rows(some), options)
            assert len(answer.values()) == len(some)
            assert all(answer.warnings)
            (notebook := Notebook()).count(answer)
            if artifact.profile:
                assert measure_drift(artifact, notebook.totals.counts, with_bins=True)
            answered += 1
    return answered == len(calls)


def main(seed, count, *files):
    warnings.simplefilter("ignore", RuntimeWarning)
    with suppress(IndexError):
        Codes(np.zeros(2), np.zeros(3, dtype=np.int64), np.zeros(0)).apply(np.zeros((1, 1)))
        sys.exit("The kernels were compiled without checks of their bounds.")
    specimens = [Specimen(Path(file).read_bytes()) for file in files]
    assert all(use(read_package(one.content).artifact) for one in specimens)
    outcomes = Counter()
    for number in range(int(count)):
        mutant = specimens[number % len(specimens)].mutate(Random(f"{seed} {number}"))
        try:
            outcomes["answered" if use(read_package(mutant).artifact) else "no answer"] += 1
        except InvalidModelFile:
            outcomes["refused"] += 1
        except Exception as error:
            outcomes[f"mutant {number}: {error!r}"] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
