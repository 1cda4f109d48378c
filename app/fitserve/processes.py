"""Child processes that do not outlive their parent."""

import multiprocessing
from collections.abc import Callable
from threading import Thread


def on_parent_exit(action: Callable[[], object]) -> None:
    """Call `action` when the process that started this one ends, however it ends."""
    if parent := multiprocessing.parent_process():

        def watch() -> None:
            parent.join()
            action()

        Thread(target=watch, name="parent-watch", daemon=True).start()
