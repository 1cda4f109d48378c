"""The worker process: takes jobs from the durable queue until it is told to stop."""

import os
import shutil
import signal
from contextlib import suppress
from threading import Event, Semaphore, Thread
from typing import NoReturn
from uuid import uuid4

from dbos import DBOS, DBOSPortableJSONSerializer
from structlog.contextvars import bound_contextvars

from fitserve.errors import Unavailable
from fitserve.leftovers import hold_sockets
from fitserve.logs import configure_logs, log
from fitserve.processes import on_parent_exit
from fitserve.registry import queue
from fitserve.registry.database import IDLE_WRITER_SECONDS, Database
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.worker.jobs import FITS, JobRunner
from fitserve.worker.upkeep import Upkeep

_SECONDS_TO_HAND_BACK = 5


def run_worker(settings: Settings) -> NoReturn:
    """Work on a database that is up to date, until SIGTERM, SIGINT or the parent's end."""
    configure_logs()
    asked_to_stop = Event()
    on_parent_exit(asked_to_stop.set)
    # The first child waits for the libraries, so that no job does.
    FITS.run(os.getpid)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: asked_to_stop.set())

    worker_id, database, store = uuid4().hex, Database(settings), Store(settings)
    runner = JobRunner(settings, database, store)
    upkeep = Upkeep(worker_id, settings, database, store)
    n_slots = settings.worker_jobs * len(queue.QUEUES)
    slots, running = Semaphore(n_slots), set[str]()

    @DBOS.step(name="fit")
    def fit(job_id: str) -> None:
        try:
            running.add(job_id)
            with slots, bound_contextvars(job=job_id):
                runner.run(job_id)
        finally:
            running.discard(job_id)
            if runner.stopping.is_set():
                # Returning would record the job as done. It stays pending for the next worker.
                Event().wait()

    @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=1000)
    def train(job_id: str) -> None:
        fit(job_id)

    upkeep.beat()
    DBOS(
        config={
            "name": queue.APPLICATION,
            "application_version": queue.APPLICATION_VERSION,
            "executor_id": worker_id,
            "system_database_url": database.url,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "sys_db_idle_transaction_timeout_sec": IDLE_WRITER_SECONDS,
            "db_engine_kwargs": {}
            if database.is_sqlite
            else {"connect_args": {**database.connect_args}},
            "log_level": "WARNING",
        }
    )
    DBOS.launch()
    for name in queue.QUEUES:
        # Each look is a transaction, and they are most of what an idle worker costs.
        seconds = 0.05 if name == queue.FITS else 0.3
        DBOS.register_queue(
            name, worker_concurrency=settings.worker_jobs, polling_interval_sec=seconds
        )
    watch = Thread(target=upkeep.watch, args=(asked_to_stop,), daemon=True)
    watch.start()
    Thread(target=upkeep.tidy, args=(asked_to_stop,), daemon=True).start()
    Thread(target=runner.help_searches, args=(lambda: not running,), daemon=True).start()
    log.info("worker ready", worker=worker_id)

    asked_to_stop.wait()
    runner.stopping.set()
    for _ in range(n_slots):
        slots.acquire(timeout=_SECONDS_TO_HAND_BACK)
    watch.join(_SECONDS_TO_HAND_BACK)
    DBOS.destroy()
    with suppress(Unavailable):
        upkeep.sign_off()
    log.info("worker stopped", worker=worker_id)
    shutil.rmtree(hold_sockets(), ignore_errors=True)
    # An ordinary exit would wait for the steps that were left pending above.
    os._exit(0)
