"""Keys, and what each may do."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from pydantic import Field

from fitserve.errors import Forbidden, quote, quote_all
from fitserve.schemas.base import Answer, Name, Request

Scope = Literal["predict", "read", "train", "admin"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


class KeyRequest(Request):
    name: str = Field(pattern=r"^[^\x00-\x1f]{1,100}$")
    """Who holds it, for the list of keys and the history of aliases."""
    scope: Scope
    """Each scope includes those before it."""
    models: list[Name] | None = Field(None, min_length=1, max_length=1000)
    """The only models that it sees; by default all."""
    rate_limit: float | None = Field(None, ge=0.001, le=1e7)
    """The most requests a second. Up to a second's worth may come at once."""


class Key(Answer):
    id: str
    name: str
    scope: Scope
    models: list[str] | None
    rate_limit: float | None
    created_at: datetime


class NewKey(Key):
    key: str
    """The secret. It is stored only as a hash, and never shown again."""


class Session(Answer):
    token: str
    """A secret to send in place of the key."""
    expires_at: datetime
    name: str
    scope: Scope
    models: list[str] | None


class SignInLink(Answer):
    path: str
    """What follows the service's address. A browser keeps the part after `#` to itself."""
    expires_at: datetime


@dataclass(frozen=True, slots=True)
class Caller:
    """The holder of a valid key."""

    id: str
    name: str
    scope: Scope = "admin"
    models: frozenset[str] | None = None
    rate_limit: float | None = None
    serial: int = 0

    def __str__(self) -> str:
        return "admin key" if self.id == ADMIN.id else f"key {self.name} ({self.id})"

    def sees(self, model: str) -> bool:
        return self.models is None or model in self.models

    def require_model(self, reference: str) -> None:
        if not self.sees(model := reference.partition("@")[0]):
            allowed = quote_all(sorted(self.models or ()))
            raise Forbidden(f"This key is limited to {allowed}, and not for {quote(model)}.")

    def require_scope(self, scope: Scope, action: str) -> None:
        if SCOPES.index(self.scope) < SCOPES.index(scope):
            raise Forbidden(f"{action} needs the scope `{scope}`, and this key has `{self.scope}`.")


ADMIN = Caller("admin", "admin")
"""The holder of FITSERVE_API_KEY."""
