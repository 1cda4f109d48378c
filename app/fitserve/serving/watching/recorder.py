"""Gathers a process's notes in memory, and writes them to the log off the requests' path."""

from collections import defaultdict
from contextlib import suppress
from itertools import islice
from threading import Event, Lock, Thread
from time import monotonic, thread_time, time

from fitserve.errors import Unavailable
from fitserve.logs import log, log_fault
from fitserve.registry.database import Database
from fitserve.registry.log import Name, Totals, add_totals, append_rows, join
from fitserve.scoring.answers import Answer
from fitserve.serving.tally import Tally
from fitserve.serving.watching.notebook import Keeping, Notebook

_SECONDS_BETWEEN_WRITES, _MOST_SECONDS_BETWEEN_WRITES = 0.25, 10
# With many busy versions, writes are spaced so as to take no more than this share of a core.
_SHARE_OF_A_CORE = 0.02
_VERSIONS_AT_ONCE = 200


class Recorder:
    """Counts take a fixed space. Predictions to keep are dropped while too many wait."""

    def __init__(self, database: Database, tally: Tally, most_bytes: int) -> None:
        self._database, self._tally, self._most_bytes = database, tally, most_bytes
        self._open: dict[Name, Notebook] = defaultdict(Notebook)
        self._bound: dict[Name, Notebook] = defaultdict(Notebook)
        self._bytes = 0
        # The first is held for a moment, and the second for a write.
        self._noting, self._writing = Lock(), Lock()
        self._stopping = Event()
        self._thread = Thread(target=self._keep_writing, name="recorder", daemon=True)

    def note(self, name: Name, answer: Answer, keeping: Keeping | None) -> None:
        with self._noting:
            notebook = self._open[name]
            notebook.count(answer)
            if keeping and self._admits(name, len(keeping[0])):
                self._bytes += notebook.keep(answer, keeping, time())

    def take(self, name: Name, notebook: Notebook) -> None:
        with self._noting:
            if notebook.rows and not self._admits(name, notebook.rows):
                notebook = Notebook(notebook.totals)
            self._bytes += notebook.size
            self._open[name].add(notebook)

    def miss_shadow(self, name: Name, rows: int, fate: str) -> None:
        with self._noting:
            self._open[name].totals.unshadowed += rows
            self._tally.add((*name, f"shadow:{fate}"), rows)

    def _admits(self, name: Name, rows: int) -> bool:
        has_room = self._bytes < self._most_bytes
        self._tally.add((name[0], name[1], "log:accepted" if has_room else "log:dropped"), rows)
        if not has_room:
            self._open[name].totals.dropped += rows
        return has_room

    def flush(self) -> None:
        """Write all that has been noted. What cannot be written waits for the next time."""
        with self._writing:
            with self._noting:
                notebooks, self._open = self._open, defaultdict(Notebook)
            for name, notebook in notebooks.items():
                self._bound[name].add(notebook.bind())
            while some := dict(sorted(islice(self._bound.items(), _VERSIONS_AT_ONCE))):
                fate = "log:written"
                try:
                    self._write(some)
                except Unavailable:
                    raise
                except Exception as error:
                    # Trying these again would hold up all later ones.
                    fate = "log:failed"
                    log_fault(error, task="log")
                for name, notebook in some.items():
                    del self._bound[name]
                    with self._noting:
                        self._bytes -= notebook.size
                    if notebook.rows:
                        self._tally.add((*name, fate), notebook.rows)

    def _write(self, notebooks: dict[Name, Notebook]) -> None:
        totals: dict[Name, Totals] = {name: one.totals for name, one in notebooks.items()}
        with self._database.writing() as session:
            add_totals(session, totals)
            for name, notebook in notebooks.items():
                if notebook.frames:
                    append_rows(session, name, join(notebook.frames).rechunk())

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        try:
            self.flush()
        except Unavailable:
            log.error("predictions not kept", rows=sum(one.rows for one in self._bound.values()))

    def _keep_writing(self) -> None:
        due = 0.0
        while not self._stopping.wait(_SECONDS_BETWEEN_WRITES):
            if monotonic() < due and self._bytes < self._most_bytes / 8:
                continue
            started = thread_time()
            try:
                with suppress(Unavailable):
                    self.flush()
            except Exception as error:
                log_fault(error, task="log")
            pause = (thread_time() - started) / _SHARE_OF_A_CORE
            due = monotonic() + min(pause, _MOST_SECONDS_BETWEEN_WRITES)
