"""What a version's callers send and get, and how that differs between two versions."""

from collections.abc import Iterator, Mapping
from typing import Any

from fitserve.errors import quote, quote_all

_ROLES = ("target", "task", "offset", "exposure")


def describe_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Given two versions' details, say what callers would notice, or return nothing."""
    return "; ".join(_changes(old, new))


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    before, after = ({one["name"]: one["type"] for one in own["features"]} for own in (old, new))
    if added := [name for name in after if name not in before]:
        yield f"it needs the new features {quote_all(added)}"
    if removed := [name for name in before if name not in after]:
        yield f"it lacks the features {quote_all(removed)}"
    if not (added or removed) and list(before) != list(after):
        yield f"its features come in another order, {quote_all(after)}"
    for name in [name for name in before if name in after and before[name] != after[name]][:10]:
        # Callers send either of these as text, and the table alone decides which it is.
        if {before[name], after[name]} != {"category", "text"}:
            yield f"the type of {quote(name)} is {after[name]}, not {before[name]}"
    for role in _ROLES:
        if _listed(old[role]) != _listed(new[role]):
            shown = [quote(own[role]) if own[role] else "none" for own in (new, old)]
            yield f"its {role} is {shown[0]}, not {shown[1]}"
    # By their spelling, since Python holds 1 and True equal.
    theirs, ours = ([repr(label) for label in own["classes"] or []] for own in (old, new))
    if theirs and ours and theirs != ours:
        if len(ours) == 2 and set(ours) == set(theirs):
            yield f"its positive class is {quote(new['classes'][1])}"
        else:
            yield f"its classes are {quote_all(new['classes'])}, not {quote_all(old['classes'])}"


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]
