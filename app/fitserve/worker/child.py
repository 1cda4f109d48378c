"""What runs in a fit's own process. The fork server imports it once, with the libraries.

Nothing may compute at import: a process that forks after OpenMP or Polars has run can hang.
"""

import gc
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from fitserve.errors import Unavailable
from fitserve.registry.database import Database
from fitserve.registry.jobs import Attempt
from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.schemas.training import TrainRequest
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable, TableFacts
from fitserve.training.outcome import Trained
from fitserve.training.run import assist, train
from fitserve.training.search.sharing import Sharing

for name in ALGORITHMS:
    # An algorithm whose system library is absent fails its own jobs, with the reason.
    with suppress(Unavailable):
        import_module(f"fitserve.algorithms.{name}")

# Without this, each child's collector would touch, and so copy, every inherited object.
gc.freeze()


def fit(
    settings: Settings,
    request: TrainRequest,
    tables: list[TableFacts],
    attempt: Attempt,
    report: Callable[..., None],
) -> Trained:
    (table, *other), sharing = _set_up(settings, tables, attempt)
    return train(request, table, other[0] if other else None, report, partial(report, 0.0), sharing)


def help_search(
    settings: Settings,
    request: TrainRequest,
    tables: list[TableFacts],
    attempt: Attempt,
    _: Callable[..., None],
) -> None:
    (table, *_other), sharing = _set_up(settings, tables, attempt)
    assist(request, table, sharing)


def _set_up(
    settings: Settings, tables: list[TableFacts], attempt: Attempt
) -> tuple[list[StoredTable], Sharing]:
    # What the libraries warn of, the algorithms check for and report with the version.
    warnings.simplefilter("ignore")
    store = Store(settings)
    opened = [StoredTable(facts, store, settings) for facts in tables]
    return opened, Sharing(Database(settings), store, attempt)
