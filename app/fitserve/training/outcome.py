"""What a fit hands to the worker, which loads no training library to receive it."""

from dataclasses import dataclass
from typing import Any

from fitserve.schemas.training import Verdict


@dataclass(frozen=True)
class Trained:
    artifact: bytes
    evidence: bytes
    details: dict[str, Any]
    report: dict[str, Any] | None
    verdict: Verdict | None = None
