"""Queries on models, versions and aliases."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, delete, exists, func, select, update
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, InvalidRequest, NotFound, quote, quote_all
from fitserve.registry.jobs import finish_job
from fitserve.registry.records import (
    AliasMoveRecord,
    AliasRecord,
    JobRecord,
    ModelRecord,
    RevisionRecord,
    VersionRecord,
    now,
)
from fitserve.schemas.models import Model

LIVE = "live"
LATEST = "latest"
_NAMES_IN_A_QUERY = 500


def get_revision(session: Session) -> int:
    """Return a number that grows whenever any reference may name another version."""
    return session.scalars(select(RevisionRecord.revision)).one()


def _begin_change(session: Session) -> None:
    # The row stays locked until the commit, so changes happen one at a time.
    session.execute(update(RevisionRecord).values(revision=RevisionRecord.revision + 1))


def select_models() -> Select[Any]:
    return select(ModelRecord).where(exists().where(VersionRecord.model == ModelRecord.name))


def get_model(session: Session, name: str) -> ModelRecord:
    if record := session.scalar(select_models().where(ModelRecord.name == name)):
        return record
    fits = select(JobRecord).filter_by(model=name, kind="train")
    job = session.scalar(fits.order_by(JobRecord.serial.desc()).limit(1))
    advice = "GET /models lists them."
    if job and job.status != "succeeded":
        advice = f"Its last job, {job.id}, has the status `{job.status}`."
    raise NotFound(f"There is no model {quote(name)}. {advice}")


def describe_models(session: Session, records: Iterable[ModelRecord]) -> list[Model]:
    created = {record.name: record.created_at for record in records}
    aliases: dict[str, dict[str, int]] = defaultdict(dict)
    for alias in session.scalars(select(AliasRecord).where(AliasRecord.model.in_(created))):
        aliases[alias.model][alias.alias] = alias.version
    highest = select(VersionRecord.model, func.max(VersionRecord.version))
    highest = highest.where(VersionRecord.model.in_(created)).group_by(VersionRecord.model)
    latest = dict(session.execute(highest).all())
    return [
        Model(name=name, created_at=created[name], latest=latest[name], aliases=aliases[name])
        for name in created
        if name in latest
    ]


def get_aliases(session: Session, name: str) -> dict[int, list[str]]:
    """Return a model's aliases by the version that they name."""
    aliases: dict[int, list[str]] = defaultdict(list)
    for alias in session.scalars(select(AliasRecord).filter_by(model=name).order_by("alias")):
        aliases[alias.version].append(alias.alias)
    return aliases


def get_numbers(session: Session, name: str) -> list[int]:
    return sorted(session.scalars(select(VersionRecord.version).filter_by(model=name)))


def get_selectors(session: Session, names: Iterable[str]) -> dict[tuple[str, str], int]:
    """Return the version that each number, alias and `latest` of these models names."""
    found, listed = {}, list(names)
    for start in range(0, len(listed), _NAMES_IN_A_QUERY):
        some = listed[start : start + _NAMES_IN_A_QUERY]
        versions = select(VersionRecord.model, VersionRecord.version)
        for name, number in session.execute(
            versions.where(VersionRecord.model.in_(some)).order_by(VersionRecord.version)
        ):
            found[name, str(number)] = found[name, LATEST] = number
        aliases = select(AliasRecord.model, AliasRecord.alias, AliasRecord.version)
        for name, alias, number in session.execute(aliases.where(AliasRecord.model.in_(some))):
            found[name, alias] = number
    return found


def get_version(session: Session, name: str, selector: str) -> VersionRecord:
    """Return the version that a number, an alias or `latest` names."""
    query = select(VersionRecord).filter_by(model=name)
    if selector == LATEST:
        query = query.order_by(VersionRecord.version.desc()).limit(1)
    elif selector.isdecimal():
        query = query.filter_by(version=min(int(selector), 2**31 - 1))
    else:
        query = query.join(AliasRecord).where(AliasRecord.alias == selector)
    if record := session.scalar(query):
        return record
    get_model(session, name)
    if selector.isdecimal():
        raise NotFound(f"{name} has no version {selector}. GET /models/{name}/versions lists them.")
    raise NotFound(
        f"{name} has no alias {quote(selector)}. Ask for {name}@latest, or set the alias with "
        f"PUT /models/{name}/aliases/{selector}."
    )


def publish_version(session: Session, job: JobRecord, version: VersionRecord) -> None:
    """Number and add a job's version, promote it if it should be, and end the job."""
    _begin_change(session)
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
    promote = job.request.get("promote")
    job.promoted = is_first if promote is None else promote
    if job.promoted:
        move_alias(session, job.model, LIVE, version.version, actor=f"job {job.id}")
    job.version = version.version
    finish_job(job, version.details["warnings"])


def move_alias(
    session: Session, name: str, alias: str, version: int, *, actor: str
) -> AliasMoveRecord:
    if alias == LATEST or alias.isdecimal():
        raise InvalidRequest(f"{quote(alias)} names a version already. Choose another alias.")
    _begin_change(session)
    get_version(session, name, str(version))
    record = session.get(AliasRecord, (name, alias)) or AliasRecord(model=name, alias=alias)
    move = AliasMoveRecord(
        model=name, alias=alias, version=version, previous=record.version, actor=actor
    )
    record.version = version
    session.add_all([record, move])
    session.flush()
    return move


def delete_alias(session: Session, name: str, alias: str) -> None:
    _begin_change(session)
    get_model(session, name)
    if alias == LIVE:
        raise Conflict("`live` answers the model's callers. Move it, or delete the model.")
    if not (record := session.get(AliasRecord, (name, alias))):
        raise NotFound(f"{name} has no alias {quote(alias)}.")
    session.delete(record)


def delete_version(session: Session, name: str, selector: str) -> None:
    _begin_change(session)
    record = get_version(session, name, selector)
    if aliases := get_aliases(session, name)[record.version]:
        raise Conflict(
            f"Version {record.version} is named by the alias {quote_all(aliases)}. Move it first."
        )
    session.delete(record)


def delete_model(session: Session, name: str) -> None:
    _begin_change(session)
    get_model(session, name)
    for table in (AliasMoveRecord, AliasRecord, VersionRecord):
        session.execute(delete(table).filter_by(model=name))
