"""The end of a job that made a version: its number, and whether it goes live."""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, Forbidden
from fitserve.registry.aliases import move_alias
from fitserve.registry.jobs import finish_job
from fitserve.registry.keys import find_caller
from fitserve.registry.models import LIVE
from fitserve.registry.records import AliasRecord, JobRecord, ModelRecord, VersionRecord, now
from fitserve.registry.revision import begin_change
from fitserve.schemas.models import AliasRequest
from fitserve.schemas.training import Verdict


def publish_version(
    session: Session, job: JobRecord, version: VersionRecord, verdict: Verdict | None = None
) -> None:
    """Number and add a job's version, promote it if it should be, and end the job."""
    begin_change(session)
    model = session.get(ModelRecord, job.model) or ModelRecord(name=job.model, last_version=0)
    is_first = not session.scalar(select(exists().where(VersionRecord.model == job.model)))
    if is_first:
        model.created_at = now()
    model.last_version += 1
    session.add(model)
    session.flush()
    version.model, version.version, version.job = job.model, model.last_version, job.id
    session.add(version)
    session.flush()
    job.version = version.version
    job.promoted, job.promotion_reason = _decide(session, job, verdict, is_first=is_first)
    live = session.get(AliasRecord, (job.model, LIVE))
    threshold = live and live.threshold
    if job.promoted and (obstacle := _promote(session, job, version.version)):
        job.promoted, job.promotion_reason = False, obstacle
    is_declined = job.request.get("promote") and not job.promoted
    notes = [f"The version was not promoted. {job.promotion_reason}"] if is_declined else []
    if job.promoted and threshold is not None:
        notes.append(
            f"`live` had a threshold of {threshold:.4g}, and now goes by the new version's own. "
            "Promote it again with a `threshold` to set another."
        )
    finish_job(job, notes + version.details["warnings"])


def _decide(
    session: Session, job: JobRecord, verdict: Verdict | None, *, is_first: bool
) -> tuple[bool, str]:
    promote = job.request.get("promote")
    if promote is None:
        return is_first, "By default, a model's first version goes live and later ones do not."
    if promote != "if_better":
        return promote, f"`promote` is {str(promote).lower()}."
    if not (live := session.get(AliasRecord, (job.model, LIVE))):
        return True, "There was no live version to compare it with."
    if verdict is None or verdict.against != live.version:
        return False, (
            f"Version {live.version} went live while the job ran, so the two were not compared. "
            f"POST /metrics/{job.model}/compare does that."
        )
    return verdict.is_better, verdict.reason


def _promote(session: Session, job: JobRecord, version: int) -> str | None:
    """Move `live` with the rights that the job's key has now, or say what forbids it."""
    if not (caller := find_caller(session, job.key)):
        return "The key that started the job has been revoked."
    request = AliasRequest(version=version, force=job.request.get("force", False))
    try:
        move_alias(session, job.model, LIVE, request, caller, job.id)
    except (Conflict, Forbidden) as error:
        return str(error)
    return None
