"""Where a model's callers are sent: aliases, their history, and traffic."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, InvalidRequest, NotFound, quote
from fitserve.registry.models import LATEST, LIVE, get_model, get_version
from fitserve.registry.records import AliasMoveRecord, AliasRecord, ModelRecord, VersionRecord
from fitserve.registry.revision import begin_change
from fitserve.schemas.interface import describe_changes
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import AliasRequest, Traffic, TrafficRequest

_NAMES_IN_A_QUERY = 500


@dataclass(frozen=True)
class Routing:
    """Where a reference leads. Only a model's bare name has `traffic`."""

    version: int
    threshold: float | None = None
    traffic: Traffic | None = None


def get_routings(session: Session, names: Iterable[str]) -> dict[tuple[str, str], Routing]:
    """Return those of each number, alias and `latest`, and under "" that of the bare name."""
    found, listed = {}, list(names)
    for start in range(0, len(listed), _NAMES_IN_A_QUERY):
        some = listed[start : start + _NAMES_IN_A_QUERY]
        # One statement, so that a move of `live` and the end of its split are seen together.
        aliases = select(AliasRecord, ModelRecord.traffic).where(AliasRecord.model.in_(some))
        for alias, traffic in session.execute(aliases.where(ModelRecord.name == AliasRecord.model)):
            routing = found[alias.model, alias.alias] = Routing(alias.version, alias.threshold)
            if alias.alias == LIVE:
                found[alias.model, ""] = replace(routing, traffic=Traffic(**traffic or {}))
        versions = select(VersionRecord.model, VersionRecord.version)
        for name, number in session.execute(
            versions.where(VersionRecord.model.in_(some)).order_by(VersionRecord.version)
        ):
            found[name, str(number)] = found[name, LATEST] = Routing(number)
    return found


def move_alias(
    session: Session, name: str, alias: str, request: AliasRequest, caller: Caller, job: str = ""
) -> AliasMoveRecord:
    """`job` is the one that moves it in the caller's name, if one does."""
    if alias == LATEST or alias.isdecimal():
        raise InvalidRequest(f"{quote(alias)} names a version already. Choose another alias.")
    begin_change(session)
    if session.get(AliasRecord, (name, alias)):
        caller.require_scope("admin", "Moving an alias that exists")
    version = get_version(session, name, str(request.version))
    if request.threshold is not None and len(version.details["classes"] or ()) != 2:
        raise InvalidRequest("`threshold` needs a version with two classes.")
    last = _last_move(session, name, alias)
    move = AliasMoveRecord(
        model=name,
        alias=alias,
        version=version.version,
        threshold=request.threshold,
        returns_to=last.serial if last else None,
        actor=f"job {job}, for the {caller}" if job else str(caller),
    )
    return _carry_out(session, move, force=request.force)


def find_rollback(session: Session, name: str) -> AliasMoveRecord:
    """Return the move of `live` that a rollback would restore, passing over deleted versions."""
    get_model(session, name)
    target = present = _last_move(session, name, LIVE)
    while present and target and target.returns_to:
        target = session.get_one(AliasMoveRecord, target.returns_to)
        is_same = (target.version, target.threshold) == (present.version, present.threshold)
        record = session.get(VersionRecord, (name, target.version))
        if record and not is_same:
            return target
    raise Conflict(
        "The history of `live` has no earlier version that still exists. Name one with "
        f"PUT /models/{name}/aliases/live."
    )


def roll_back(session: Session, name: str, caller: Caller, *, force: bool) -> AliasMoveRecord:
    begin_change(session)
    target = find_rollback(session, name)
    kept = ("model", "alias", "version", "threshold", "returns_to")
    fields = {field: getattr(target, field) for field in kept}
    move = AliasMoveRecord(**fields, kind="rollback", actor=str(caller))
    return _carry_out(session, move, force=force)


def delete_alias(session: Session, name: str, alias: str, caller: Caller) -> None:
    begin_change(session)
    get_model(session, name)
    if alias == LIVE:
        raise Conflict("`live` answers the model's callers. Move it, or delete the model.")
    if not (record := session.get(AliasRecord, (name, alias))):
        raise NotFound(f"{name} has no alias {quote(alias)}.")
    session.delete(record)
    fields = {"model": name, "alias": alias, "previous": record.version, "actor": str(caller)}
    session.add(AliasMoveRecord(**fields, kind="deletion"))


def get_traffic(session: Session, name: str) -> Traffic:
    return Traffic(**get_model(session, name).traffic or {})


def set_traffic(session: Session, name: str, request: TrafficRequest) -> Traffic:
    begin_change(session)
    live = get_version(session, name, LIVE).version
    for number in request.shadow:
        get_version(session, name, str(number))
        if [number] == (list(request.split) or [live]):
            raise InvalidRequest(
                f"Version {number} answers every request, so it has none to shadow."
            )
    for number in request.split:
        _check_interface(session, name, live, number, force=request.force)
    split = dict(sorted(request.split.items()))
    return _store(session, name, Traffic(split=split, shadow=sorted(set(request.shadow))))


def _store(session: Session, name: str, traffic: Traffic) -> Traffic:
    session.get_one(ModelRecord, name).traffic = (
        traffic.model_dump(mode="json", exclude_defaults=True) or None
    )
    return traffic


def _carry_out(session: Session, move: AliasMoveRecord, *, force: bool) -> AliasMoveRecord:
    assert move.version
    key = {"model": move.model, "alias": move.alias}
    record = session.get(AliasRecord, key) or AliasRecord(**key)
    if previous := record.version:
        _check_interface(session, move.model, previous, move.version, force=force)
    if move.alias == LIVE:
        shadows = [one for one in get_traffic(session, move.model).shadow if one != move.version]
        _store(session, move.model, Traffic(shadow=shadows))
    move.previous, record.version, record.threshold = previous, move.version, move.threshold
    session.add_all([record, move])
    session.flush()
    return move


def _check_interface(session: Session, name: str, old: int, new: int, *, force: bool) -> None:
    details = [get_version(session, name, str(number)).details for number in (old, new)]
    if not force and (changes := describe_changes(*details)):
        raise Conflict(
            f"Version {new} would change what the callers of version {old} send or get: {changes}. "
            'If they are ready for that, add "force": true.'
        )


def _last_move(session: Session, name: str, alias: str) -> AliasMoveRecord | None:
    moves = select(AliasMoveRecord).filter_by(model=name, alias=alias)
    return session.scalar(moves.order_by(AliasMoveRecord.serial.desc()).limit(1))
