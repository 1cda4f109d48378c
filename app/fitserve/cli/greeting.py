"""What `fitserve serve` prints: its address, the ways to sign in, and a request to try."""

import json
import shlex
import sys
from contextlib import suppress
from threading import Thread
from time import sleep

from fitserve.errors import FitserveError
from fitserve.registry import jobs
from fitserve.schemas.keys import ADMIN
from fitserve.schemas.training import Job
from fitserve.serving import example
from fitserve.serving.service import Service
from fitserve.settings import Settings


def greet(
    settings: Settings, address: str, is_local: bool, with_example: bool, with_worker: bool
) -> None:
    """Print the address now, and a `curl` line as soon as it would return a prediction."""
    key, source = "$FITSERVE_API_KEY", "the value of FITSERVE_API_KEY"
    if not settings.api_key:
        source = f"cat {shlex.quote(str(settings.key_file))}"
        key = f"$({source})"
    curl = f'curl -H "Authorization: Bearer {key}"'
    service = Service(settings)
    console = f"{address}/"
    # Output that goes to a log may be read by others, who must not be able to use the link.
    if is_local or sys.stdout.isatty():
        link = service.callers.make_link(ADMIN, settings.admin_key().encode())
        console = f"{address}{link.path}\n           (it signs you in once, within 15 minutes)"
    print(
        f"\nfitserve is at {address}\n\n  Console: {console}\n  Docs:    {address}/docs\n"
        f"  Key:     {source}\n",
        flush=True,
    )
    upload = f"{curl} '{address}/models?wait=120' -F file=@table.csv -F name=NAME -F target=COLUMN"
    if not with_example:
        print(f"Train a model:\n\n  {upload}\n", flush=True)
        service.database.engine.dispose()
        return
    example.submit_example(service)

    def offer_a_prediction() -> None:
        while with_worker and _is_training(service):
            sleep(0.1)
        with suppress(FitserveError):
            row = service.versions.get(example.MODEL).artifact.example
            body = shlex.quote(
                json.dumps({"rows": [example.ROW if row.keys() == example.ROW.keys() else row]})
            )
            print(
                f"Try the example:\n\n  {curl} {address}/predict/{example.MODEL} -d {body}\n",
                flush=True,
            )
        print(f"Train your own:\n\n  {upload}\n", flush=True)
        service.database.engine.dispose()

    Thread(target=offer_a_prediction, daemon=True).start()


def _is_training(service: Service) -> bool:
    with suppress(FitserveError), service.database.reading() as session:
        return not Job.model_validate(jobs.get_job(session, example.JOB)).has_ended
    return False
