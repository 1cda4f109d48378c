"""The part that each column plays in a request: target, weight, feature or none."""

import re

from fitserve.errors import InvalidRequest, InvalidRows, quote, suggest
from fitserve.schemas.datasets import ColumnProfile, ColumnType
from fitserve.schemas.models import Exclusion, Feature
from fitserve.schemas.training import TrainRequest
from fitserve.tables.profiles import describe_strays
from fitserve.tables.stored import TableFacts

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key|no|nr|rownum|rownames)\.?$|^id[\W_]|^(row.?)?(index|idx)$)"
    r"|(?i:^unnamed|^\(column \d+\)$|(row|record|serial|policy|account|customer)[\W_]?num(ber)?$)"
    r"|(?i:(customer|user|client|order|policy|patient|product|item|record|row|member)id$)"
    r"|[a-z](ID|Id|No)$|^[CGOPRSU]ID$"
)
_PERSON_NAME = re.compile(r"(?i)^(full|customer|client|passenger|patient|user)?[\W_]?name$|address")
_MEASURE_NAME = re.compile(
    r"(?i)^[a-z]\d*$|time|hour|day|week|month|year|period|step|age|size|date"
)


class Roles:
    def __init__(self, request: TrainRequest, table: TableFacts) -> None:
        self.request, self.rows = request, table.rows
        self.profiles = {column.name: column for column in table.columns}
        validation = request.validation
        named = [("target", name) for name in request.targets]
        named += [(field, getattr(request, field)) for field in ("weight", "offset", "exposure")]
        self.taken: dict[str, str] = {}
        for field, name in named:
            if name is not None:
                self.require(field, name)
                if name in self.taken:
                    raise InvalidRequest(
                        f"{quote(name)} is both `{self.taken[name]}` and `{field}`."
                    )
                self.taken[name] = field
                self.check_readable(name)
                if field != "target" and self.type_of(name) != "number":
                    raise InvalidRequest(
                        f"`{field}` needs numbers, and {quote(name)} is a {self.type_of(name)}."
                    )
        for field, names in {
            "features": request.features or [],
            "exclude": request.exclude,
            "types": request.types,
            "where": [condition.column for condition in request.where],
            "validation": filter(None, (validation.group, validation.time)),
        }.items():
            for name in names:
                self.require(field, name)
        if validation.time and self.type_of(validation.time) not in ("number", "datetime"):
            raise InvalidRequest(
                f"`validation.time` needs numbers or dates: not {quote(validation.time)}."
            )
        for name, kind in request.types.items():
            if kind == "boolean" and self.profiles[name].distinct > 2:
                raise InvalidRequest(
                    f"{quote(name)} has more than two values, so it is no boolean."
                )

    def require(self, field: str, name: str) -> None:
        if name not in self.profiles:
            advice = suggest(name, self.profiles)
            raise InvalidRequest(f"`{field}` names {quote(name)}, which is not a column. {advice}")

    def type_of(self, name: str) -> ColumnType:
        return self.request.types.get(name, self.profiles[name].type)

    def has_words(self, name: str) -> bool:
        """Whether a feature is read word by word, and not as levels."""
        return self.request.types.get(name) == "text" or (
            self.type_of(name) == "text" and self.profiles[name].is_wordy
        )

    def choose_features(self) -> tuple[list[Feature], list[Exclusion]]:
        """Return the features in the table's order, and the columns left out with the reasons."""
        request = self.request
        asked, unwanted = set(request.features or ()), set(request.exclude)
        for name in request.features or ():
            if name in self.taken or name in unwanted:
                role = self.taken.get(name, "exclude")
                raise InvalidRequest(
                    f"{quote(name)} is named as `{role}`, so it cannot be a feature."
                )
        features, excluded = [], []
        for name, profile in self.profiles.items():
            if name in self.taken:
                continue
            reason = None
            if name in unwanted:
                reason = "named in `exclude`"
            elif asked:
                reason = None if name in asked else "not in `features`"
            elif name == request.validation.group:
                reason = "the validation's group, whose values new rows will not share"
            elif name not in request.types:
                reason = why_useless(profile, self.rows, len(self.profiles) - len(self.taken))
            if reason:
                excluded.append(Exclusion(name=name, reason=reason))
            else:
                self.check_readable(name)
                features.append(Feature(name=name, type=self.type_of(name)))
        if not features:
            reasons = "; ".join(f"{quote(one.name)}: {one.reason}" for one in excluded[:10])
            raise InvalidRequest(
                f"No column is left to predict from ({reasons or 'the table has no other'}). "
                "Name the ones to use in `features`."
            )
        if request.keep_order:
            places = {name: place for place, name in enumerate(request.features or ())}
            features.sort(key=lambda feature: places[feature.name])
        return features, excluded

    def check_readable(self, name: str) -> None:
        if self.profiles[name].strays and name not in self.request.types:
            kind = self.profiles[name].type
            raise InvalidRows(
                f"{describe_strays(self.profiles[name])} Correct them, `exclude` the column, or "
                f"set it to `{kind}` in `types` to read them as gaps."
            )


def why_useless(column: ColumnProfile, rows: int, candidates: int) -> str | None:
    """Say why a column, one of so many that might be features, is left out by default."""
    present = rows - column.missing
    if not column.distinct:
        return "empty"
    if column.distinct == 1 and not column.missing:
        return "constant"
    is_unique = column.distinct >= 0.95 * present and present > 0.5 * rows
    if column.is_wordy and not (is_unique and _PERSON_NAME.search(column.name)):
        return None
    if column.type == "text" or (column.type == "category" and is_unique and present >= 10):
        return "an identifier" if is_unique else "nearly an identifier"
    if column.type == "number" and column.is_whole and is_unique:
        if _IDENTIFIER_NAME.search(column.name):
            return "an identifier"
        # A column that counts may be a measure too: x in a table of x and y, or the day.
        is_alone = candidates < 3 or rows < 50
        if (column.is_row_number or _is_drawn_from_a_count(column, present)) and not (
            is_alone or _MEASURE_NAME.search(column.name)
        ):
            return "an identifier: it numbers the rows"
    return None


def _is_drawn_from_a_count(column: ColumnProfile, present: int) -> bool:
    """Whether these are some of a table's row numbers. A measure as crowded would repeat itself."""
    span = float(column.max or 0) - float(column.min or 0) + 1
    return column.distinct == present and span <= min(10 * present, present**2 / 20)
