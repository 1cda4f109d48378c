"""Names for the input's columns that go before an answer's."""

from fitserve.errors import InvalidRequest, quote_all


def name_kept(every: list[str], named: list[str], answered: list[str]) -> dict[str, str]:
    """Return the new name of `every` column, or else of the `named`, which must be free.

    The answer's names never change, so a column that has one of them gives way.
    """
    if clashes := [name for name in named if name in answered]:
        raise InvalidRequest(f"`keep` names {quote_all(clashes)}, and so does the answer.")
    names = {name: name for name in every or named}
    taken = {*names, *answered}
    for name in answered:
        if name in names:
            while names[name] in taken:
                names[name] = f"input_{names[name]}"
            taken.add(names[name])
    return names


def warn_of_renaming(keep: dict[str, str]) -> list[str]:
    if not (renamed := {name: new for name, new in keep.items() if new != name}):
        return []
    return [
        f"The table and the answer both have {quote_all(renamed)}. The table's values are kept "
        f"as {quote_all(renamed.values())}."
    ]
