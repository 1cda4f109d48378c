"""Where a model's callers are sent: aliases, their history, and traffic."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import select
from sqlalchemy.orm import Session

from fitserve.errors import Conflict, InvalidRequest, NotFound, quote
from fitserve.registry.models import LATEST, LIVE, get_latest, get_model, get_version
from fitserve.registry.records import AliasMoveRecord, AliasRecord, ModelRecord, VersionRecord
from fitserve.registry.revision import begin_change
from fitserve.schemas.interface import describe_changes
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import AliasRequest, Traffic, TrafficRequest

_KEYS_IN_A_QUERY = 250
_NO_TRAFFIC = Traffic()

Key = tuple[str, str]
"""A model, and a number, an alias, `latest`, or "" for the bare name."""


@dataclass(frozen=True)
class Routing:
    """Where a reference leads. Only a model's bare name has `traffic`."""

    version: int
    threshold: float | None = None
    traffic: Traffic | None = None


@dataclass(frozen=True)
class Rollback:
    """The latest move of `live`, and the earlier one to restore."""

    present: AliasMoveRecord
    target: AliasMoveRecord


def get_routings(session: Session, keys: Iterable[Key]) -> dict[Key, Routing]:
    """Return where these references lead, if anywhere. A model's other versions cost nothing."""
    found: dict[Key, Routing] = {}
    listed = sorted(keys)
    for start in range(0, len(listed), _KEYS_IN_A_QUERY):
        some = listed[start : start + _KEYS_IN_A_QUERY]
        for find in (_find_aliases, _find_numbers, _find_latest):
            found |= dict(find(session, some))
    return found


def _find_aliases(session: Session, keys: list[Key]) -> Iterator[tuple[Key, Routing]]:
    if not (keys := [key for key in keys if not (key[1].isdecimal() or key[1] == LATEST)]):
        return
    # One statement, so that a move of `live` and the end of its split are seen together.
    query = select(*AliasRecord.__table__.columns, ModelRecord.traffic).where(
        ModelRecord.name == AliasRecord.model,
        AliasRecord.model.in_({name for name, _ in keys}),
        AliasRecord.alias.in_({alias or LIVE for _, alias in keys}),
    )
    for one in session.execute(query):
        yield (one.model, one.alias), Routing(one.version, one.threshold)
        if one.alias == LIVE:
            traffic = Traffic(**one.traffic) if one.traffic else _NO_TRAFFIC
            yield (one.model, ""), Routing(one.version, one.threshold, traffic)


def _find_numbers(session: Session, keys: list[Key]) -> Iterator[tuple[Key, Routing]]:
    if keys := [key for key in keys if key[1].isdecimal()]:
        query = select(VersionRecord.model, VersionRecord.version).where(
            VersionRecord.model.in_({name for name, _ in keys}),
            VersionRecord.version.in_({int(number) for _, number in keys}),
        )
        for name, number in session.execute(query):
            yield (name, str(number)), Routing(number)


def _find_latest(session: Session, keys: list[Key]) -> Iterator[tuple[Key, Routing]]:
    if names := [name for name, selector in keys if selector == LATEST]:
        for name, number in get_latest(session, names).items():
            yield (name, LATEST), Routing(number)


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


def find_rollback(session: Session, name: str) -> Rollback:
    """Return the step back that `live` would take, passing over deleted versions."""
    get_model(session, name)
    target = present = _last_move(session, name, LIVE)
    while present and target and target.returns_to:
        target = session.get_one(AliasMoveRecord, target.returns_to)
        is_same = (target.version, target.threshold) == (present.version, present.threshold)
        record = session.get(VersionRecord, (name, target.version))
        if record and not is_same:
            return Rollback(present, target)
    raise Conflict(
        "The history of `live` has no earlier version that still exists. Name one with "
        f"PUT /models/{name}/aliases/live."
    )


def roll_back(
    session: Session, rollback: Rollback, caller: Caller, *, force: bool
) -> AliasMoveRecord:
    begin_change(session)
    target = rollback.target
    last = _last_move(session, target.model, LIVE)
    if not last or last.serial != rollback.present.serial:
        raise Conflict(
            f"`live` moved while the rollback was under way. See GET /models/{target.model}/"
            "history before you repeat it."
        )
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
