"""Keys."""

from collections.abc import Sequence

from pydantic import Field

from fitserve.client.connection import Connection, to_path
from fitserve.errors import InvalidRequest
from fitserve.schemas import keys as schemas
from fitserve.schemas.keys import Key, Scope, SignInLink


class NewKey(schemas.NewKey):
    """A notebook saves the repr of a cell's last value, so that leaves the secret out."""

    key: str = Field(repr=False)


class Keys(Connection):
    def create_key(
        self,
        name: str,
        scope: Scope,
        *,
        models: Sequence[str] | None = None,
        rate_limit: float | None = None,
    ) -> NewKey:
        """Make a key. Its secret is in `key`, and cannot be had again."""
        body = {"name": name, "scope": scope, "models": models, "rate_limit": rate_limit}
        return self._call(NewKey, "POST", "/keys", body)

    def keys(self) -> list[Key]:
        return list(self._list(Key, "/keys"))

    def delete_key(self, key: Key | str) -> None:
        """Revoke a key, given as itself or by its id."""
        key_id = key if isinstance(key, str) else key.id
        # A secret in its place would be sent in the path, which logs keep.
        if key_id.startswith("fs_"):
            raise InvalidRequest("That is a key's secret. Give its id, from the list of keys.")
        self._send("DELETE", to_path("/keys/{}", key_id))

    def console_link(self) -> str:
        """Return an address that signs one browser in with this key's rights, within 15 minutes."""
        return self.url + self._call(SignInLink, "POST", "/session/link").path
