"""Queries on models and versions."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Select, delete, exists, func, select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, NotFound, quote, quote_all
from fitserve.registry.jobs import ACTIVE
from fitserve.registry.records import (
    AliasMoveRecord,
    AliasRecord,
    JobRecord,
    ModelRecord,
    VersionRecord,
)
from fitserve.registry.revision import begin_change
from fitserve.schemas.models import Headline, Model, Traffic

LIVE = "live"
LATEST = "latest"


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
    by_name = {record.name: record for record in records}
    aliases: dict[str, dict[str, int]] = defaultdict(dict)
    thresholds: dict[str, dict[str, float]] = defaultdict(dict)
    live: dict[str, Headline] = {}
    shown = (getattr(VersionRecord, name) for name in ("task", "algorithm", "metrics"))
    query = select(*AliasRecord.__table__.columns, *shown).join_from(AliasRecord, VersionRecord)
    for one in session.execute(query.where(AliasRecord.model.in_(by_name))):
        aliases[one.model][one.alias] = one.version
        if one.threshold is not None:
            thresholds[one.model][one.alias] = one.threshold
        if one.alias == LIVE:
            live[one.model] = Headline.model_validate(one)
    latest = get_latest(session, by_name)
    return [
        Model(
            name=name,
            created_at=record.created_at,
            latest=latest[name],
            aliases=aliases[name],
            thresholds=thresholds[name],
            live=live.get(name),
            traffic=record.traffic or Traffic(),
        )
        for name, record in by_name.items()
        if name in latest
    ]


def get_latest(session: Session, names: Iterable[str]) -> dict[str, int]:
    """Return the highest version of each model that has one."""
    # Unlike GROUP BY, this reads only the end of each model's run in the index.
    highest = select(func.max(VersionRecord.version)).where(VersionRecord.model == ModelRecord.name)
    query = select(ModelRecord.name, highest.scalar_subquery()).where(ModelRecord.name.in_(names))
    return {name: number for name, number in session.execute(query) if number}


def get_aliases(session: Session, name: str) -> dict[int, list[str]]:
    """Return a model's aliases by the version that they name."""
    aliases: dict[int, list[str]] = defaultdict(list)
    for alias in session.scalars(select(AliasRecord).filter_by(model=name).order_by("alias")):
        aliases[alias.version].append(alias.alias)
    return aliases


def get_numbers(session: Session, name: str) -> list[int]:
    return sorted(session.scalars(select(VersionRecord.version).filter_by(model=name)))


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


def delete_version(session: Session, name: str, selector: str) -> VersionRecord:
    begin_change(session)
    record = get_version(session, name, selector)
    if aliases := get_aliases(session, name)[record.version]:
        raise Conflict(
            f"Version {record.version} is named by the alias {quote_all(aliases)}. Move it first."
        )
    traffic = Traffic(**session.get_one(ModelRecord, name).traffic or {})
    if record.version in (*traffic.split, *traffic.shadow):
        raise Conflict(
            f"Version {record.version} is named by the model's traffic. Change that first, with "
            f"PUT /models/{name}/traffic."
        )
    _check_unused(session, model=name, version=record.version)
    session.delete(record)
    return record


def delete_model(session: Session, name: str) -> None:
    begin_change(session)
    get_model(session, name).traffic = None
    _check_unused(session, model=name)
    for table in (AliasMoveRecord, AliasRecord, VersionRecord):
        session.execute(delete(table).filter_by(model=name))


def _check_unused(session: Session, **names: Any) -> None:
    batches = select(JobRecord.id).filter_by(kind="batch", **names)
    if job_id := session.scalar(batches.where(JobRecord.status.in_(ACTIVE)).limit(1)):
        raise Conflict(f"Job {job_id} is predicting with it. Wait for that job, or cancel it.")
