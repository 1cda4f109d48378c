"""`fitserve serve`: the API's processes, a worker beside them, and the opening words."""

import multiprocessing
import resource
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from ipaddress import ip_address
from threading import Event, Thread

import uvicorn
from uvicorn.supervisors import Multiprocess

from fitserve.errors import FitserveError
from fitserve.logs import configure_logs, log
from fitserve.processes import call_by_name
from fitserve.serving.callers import RateLimits
from fitserve.serving.tally import Tally
from fitserve.settings import Settings
from fitserve.storage import Store

_SECONDS_TO_DRAIN = 10


def run_service(
    settings: Settings,
    host: str,
    port: int,
    processes: int,
    *,
    with_worker: bool,
    with_example: bool,
) -> None:
    configure_logs()
    # What would fail in each process as it starts, again and again, fails here once.
    settings.admin_key()
    Store(settings)
    # Each connection is a file, and the usual limit on those is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        wanted = max(soft, 2 * settings.max_connections)
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise FitserveError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
    address = f"http://{shown}:{listener.getsockname()[1]}"
    shared = Tally.create(settings.folder()), RateLimits()
    config = uvicorn.Config(
        partial(call_by_name, "fitserve.api.app", "create_app", *shared),
        factory=True,
        http="fitserve.api.connection:Connection",
        workers=processes,
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=_SECONDS_TO_DRAIN,
        timeout_worker_healthcheck=60,
    )
    # Uvicorn sends itself the signal again once it has drained. That must unwind this stack.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if with_worker:
            stack.enter_context(_kept_alive(settings))
        is_local = ip_address(listener.getsockname()[0]).is_loopback
        # This takes a second to import, which the worker's start can share.
        greeting = settings, address, is_local, with_example, with_worker
        call_by_name("fitserve.cli.greeting", "greet", *greeting)
        if processes == 1:
            uvicorn.Server(config).run([listener])
        else:
            Multiprocess(config, sockets=[listener]).run()


@contextmanager
def _kept_alive(settings: Settings) -> Iterator[None]:
    """Run a worker in a process of its own, and start another whenever it dies."""
    stopping = Event()

    def keep() -> None:
        while not stopping.is_set():
            process = multiprocessing.get_context("spawn").Process(target=_work, args=(settings,))
            process.start()
            while process.is_alive() and not stopping.wait(0.5):
                pass
            if not stopping.is_set():
                log.warning("worker ended", exit_code=process.exitcode)
                stopping.wait(1)
            process.terminate()
            process.join(_SECONDS_TO_DRAIN)
            process.kill()

    keeper = Thread(target=keep)
    keeper.start()
    try:
        yield
    finally:
        stopping.set()
        keeper.join()


def _work(settings: Settings) -> None:
    with suppress(KeyboardInterrupt):
        call_by_name("fitserve.worker.main", "run_worker", settings)
