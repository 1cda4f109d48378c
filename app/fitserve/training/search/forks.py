"""Runs trials in forks of this process, which share its rows and can be ended at any moment."""

import multiprocessing
import os
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from time import monotonic

import numpy as np

from fitserve.algorithms.contract import Run
from fitserve.errors import FitserveError
from fitserve.logs import log_fault
from fitserve.processes import Crash, on_parent_exit, private_bytes
from fitserve.settings import Settings
from fitserve.training.pools import find_pools
from fitserve.training.search.trials import Order, Stage, Trial, carry_out

_NO_ROOM = "The candidate passed the memory limit that FITSERVE_FIT_MEMORY_BYTES sets."
_COPIES_IN_A_TRIAL = 4
_MOST_SLOTS, _MOST_SLOTS_FOR_ONE_FOLD = 12, 4


@dataclass
class _Fork:
    order: Order
    process: BaseProcess
    started: float
    inherited_bytes: int


class Forks:
    def __init__(self, stage: Stage, run: Run, *, may_use_threads: bool = True) -> None:
        """OpenMP's threads hang in a fork of a process that has used them."""
        # Short of the limit, since that would end the whole job and not one candidate.
        self._room = room = int(0.8 * Settings().most_fit_bytes) - private_bytes(os.getpid())
        each = (_COPIES_IN_A_TRIAL + len(stage.splits)) * stage.sample.X.nbytes
        most = _MOST_SLOTS if len(stage.splits) > 1 else _MOST_SLOTS_FOR_ONE_FOLD
        self.slots = int(np.clip(room // each, 1, min(run.threads, most)))
        threads = run.threads // self.slots if may_use_threads else 1
        self._stage, self._run = stage, replace(run, threads=threads, report=lambda _: None)
        self._pools = find_pools()
        self._running: dict[Connection, _Fork] = {}

    def __len__(self) -> int:
        return len(self._running)

    def __enter__(self) -> "Forks":
        return self

    def __exit__(self, *_: object) -> None:
        for pipe in list(self._running):
            self._end(pipe)

    def start(self, order: Order) -> None:
        context = multiprocessing.get_context("fork")
        pipe, far_end = context.Pipe(duplex=False)
        process = context.Process(target=self._serve, args=(far_end, order))
        process.start()
        far_end.close()
        self._running[pipe] = _Fork(order, process, monotonic(), private_bytes(os.getpid()))

    def collect(self, seconds: float, *, is_patient: bool = False) -> list[Trial]:
        """Return the trials that end within this time, and unless patient stop the late ones."""
        ready, trials = wait(list(self._running), seconds), []
        greediest = self._find_greediest()
        for pipe, fork in list(self._running.items()):
            candidate, took = fork.order.candidate, monotonic() - fork.started
            if pipe in ready:
                try:
                    trials.append(pipe.recv())
                except (EOFError, OSError):
                    fork.process.join()
                    cause = f"The candidate's process {Crash(fork.process.exitcode)}."
                    trials.append(Trial(candidate, "failed", error=cause))
            elif pipe is greediest:
                trials.append(Trial(candidate, "failed", error=_NO_ROOM))
            elif took > fork.order.most_seconds and not is_patient:
                trials.append(Trial(candidate, "stopped"))
            else:
                continue
            trials[-1].seconds = took
            self._end(pipe)
        return trials

    def _find_greediest(self) -> Connection | None:
        """Return the trial that holds the most, if together they hold too much."""
        held = {
            pipe: private_bytes(fork.process.pid) - fork.inherited_bytes
            for pipe, fork in self._running.items()
        }
        return max(held, key=held.__getitem__) if held and sum(held.values()) > self._room else None

    def _end(self, pipe: Connection) -> None:
        self._running.pop(pipe).process.kill()
        pipe.close()

    def _serve(self, pipe: Connection, order: Order) -> None:
        on_parent_exit(lambda: os._exit(1))
        # Below other jobs, so that a search takes only the time that they leave.
        os.nice(5)
        self._pools.limit(limits=self._run.threads)
        try:
            trial = carry_out(order, self._stage, self._run)
        except Exception as error:
            cause = error if isinstance(error, FitserveError) else log_fault(error)
            trial = Trial(order.candidate, "failed", error=str(cause))
        pipe.send(trial)
        os._exit(0)
