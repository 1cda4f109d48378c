"""What runs in a fit's own process."""

import os
import signal
import warnings
from multiprocessing.connection import Connection
from threading import Lock
from time import monotonic

from fitserve.errors import FitFailed, FitserveError
from fitserve.logs import configure_logs, log_fault
from fitserve.processes import on_parent_exit
from fitserve.schemas.training import TrainRequest
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable, TableFacts
from fitserve.training.run import train

_SECONDS_BETWEEN_REPORTS = 0.1


def fit(
    pipe: Connection,
    settings: Settings,
    job_id: str,
    request: TrainRequest,
    tables: list[TableFacts],
) -> None:
    """Send shares of progress, and then the trained version or the error."""
    on_parent_exit(lambda: os._exit(1))
    # A signal to the whole process group is for the worker, which hands the job back.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(10)
    configure_logs()
    # What the libraries warn of, the algorithms check for and report with the version.
    warnings.simplefilter("ignore")
    lock, last_report = Lock(), 0.0

    def report(done: float) -> None:
        nonlocal last_report
        if monotonic() - last_report > _SECONDS_BETWEEN_REPORTS:
            with lock:
                last_report = monotonic()
                pipe.send(float(done))

    outcome: object
    try:
        store = Store(settings)
        table, *other = (StoredTable(facts, store, settings) for facts in tables)
        outcome = train(request, table, other[0] if other else None, report)
    except FitserveError as error:
        outcome = error
    except MemoryError:
        outcome = FitFailed("The fit ran out of memory. Use fewer rows or a smaller model.")
    except BaseException as error:
        outcome = log_fault(error, job=job_id)
    with lock:
        pipe.send(outcome)
        os._exit(0)
