"""What runs in a fit's own process. The fork server imports it once, with the libraries.

Nothing may compute at import: a process that forks after OpenMP or Polars has run can hang.
"""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module

from fitserve.errors import NotFound, Unavailable
from fitserve.evaluation.evidence import Evidence
from fitserve.registry.database import Database
from fitserve.registry.jobs import Attempt
from fitserve.registry.models import LIVE, get_version
from fitserve.schemas.algorithms import ALGORITHMS
from fitserve.schemas.training import TrainRequest
from fitserve.scoring.archive import load_artifact
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable, TableFacts
from fitserve.training.outcome import Trained
from fitserve.training.pools import find_pools
from fitserve.training.rival import Rival
from fitserve.training.run import assist, train
from fitserve.training.search.sharing import Sharing

for name in ALGORITHMS:
    # An algorithm whose system library is absent fails its own jobs, with the reason.
    with suppress(Unavailable):
        import_module(f"fitserve.algorithms.{name}")
find_pools()


def fit(
    settings: Settings,
    request: TrainRequest,
    tables: list[TableFacts],
    attempt: Attempt,
    report: Callable[..., None],
) -> Trained:
    (table, *other), sharing = _set_up(settings, tables, attempt)
    rival = _load_live(request.name, sharing) if request.promote == "if_better" else None
    second = other[0] if other else None
    return train(request, table, second, report, partial(report, 0.0), sharing, rival)


def _load_live(model: str, sharing: Sharing) -> Rival | None:
    with suppress(NotFound), sharing.database.reading() as session:
        live = get_version(session, model, LIVE)
        artifact, evidence = map(sharing.store.get, (live.artifact_blob, live.evidence_blob))
        return Rival(live.version, live.details, load_artifact(artifact), Evidence.load(evidence))
    return None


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
