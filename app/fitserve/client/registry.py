"""Models and their versions: finding, promoting, moving and deleting them."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Literal

from fitserve.client.connection import to_path
from fitserve.client.datasets import Datasets
from fitserve.client.files import File, Target, open_body
from fitserve.client.options import OnBytes
from fitserve.client.references import Reference, split_reference, version_path
from fitserve.errors import InvalidRequest
from fitserve.schemas.models import AliasMove, Model, Traffic, Version, VersionSummary

if TYPE_CHECKING:
    import polars as pl

ExportFormat = Literal["fitserve", "onnx", "card", "rating-table"]
_PAGES = {"card": "card.html", "rating-table": "rating-table.csv"}
_RATING_NAMES = ("target", "class", "term", "feature", "level")


class Registry(Datasets):
    def models(self) -> list[Model]:
        return list(self._list(Model, "/models"))

    def model(self, name: str) -> Model:
        """Return a model's aliases, traffic and latest number."""
        return self._call(Model, "GET", to_path("/models/{}", name))

    def versions(self, name: str) -> list[VersionSummary]:
        """Return a model's versions, the newest first."""
        return list(self._list(VersionSummary, to_path("/models/{}/versions", name)))

    def version(self, model: Reference) -> Version:
        """Return all that training learnt of a version: for a bare name, the live one."""
        return self._call(Version, "GET", version_path(model))

    def history(self, name: str) -> list[AliasMove]:
        """Return every move of a model's aliases, the newest first."""
        return list(self._list(AliasMove, to_path("/models/{}/history", name)))

    def promote(
        self,
        model: Reference,
        *,
        alias: str = "live",
        threshold: float | None = None,
        force: bool = False,
    ) -> AliasMove:
        """Point an alias at a version, such as `churn@3`."""
        name, selector = _split_exact(model, "promote")
        number = int(selector) if selector.isdecimal() else self.version(model).version
        body = {"version": number, "threshold": threshold, "force": force}
        return self._call(AliasMove, "PUT", to_path("/models/{}/aliases/{}", name, alias), body)

    def rollback(self, name: str, *, force: bool = False) -> AliasMove:
        """Step `live` back to where it was before its last move."""
        return self._call(AliasMove, "POST", to_path("/models/{}/rollback", name), {"force": force})

    def traffic(self, name: str) -> Traffic:
        return self._call(Traffic, "GET", to_path("/models/{}/traffic", name))

    def set_traffic(
        self,
        name: str,
        *,
        split: Mapping[int, float] | None = None,
        shadow: Sequence[int] = (),
        force: bool = False,
    ) -> Traffic:
        """Replace a model's split and shadows. Giving neither ends them."""
        body = {"split": split or {}, "shadow": shadow, "force": force}
        return self._call(Traffic, "PUT", to_path("/models/{}/traffic", name), body)

    def export(self, model: Reference, to: Target, *, format: ExportFormat = "fitserve") -> None:
        """Write a version as a file for `import_version`, as ONNX, or as a page or a table."""
        if format in _PAGES:
            self._save(f"{version_path(model)}/{_PAGES[format]}", to)
        else:
            self._save(f"{version_path(model)}/export", to, format=format)

    def card(self, model: Reference) -> str:
        """Return a version's model card, a page of HTML."""
        self.export(model, content := BytesIO(), format="card")
        return content.getvalue().decode()

    def rating_table(self, model: Reference) -> "pl.DataFrame":
        """Return a linear model's terms and base levels, with their relativities."""
        import polars as pl

        self.export(model, content := BytesIO(), format="rating-table")
        table = pl.read_csv(content.getvalue(), infer_schema=False)
        return table.with_columns(
            # The server puts a mark before text that a spreadsheet would run.
            pl.col(_RATING_NAMES).str.replace(r"^'([-=+@])", "$1"),
            pl.col("is_base") == "true",
            pl.exclude(*_RATING_NAMES, "is_base").cast(pl.Float64),
        )

    def import_version(self, name: str, file: File, *, on_upload: OnBytes | None = None) -> Version:
        """Add an exported file as a model's next version."""
        path = to_path("/models/{}/import", name)
        with open_body(file, on_upload) as body:
            return self._call(Version, "POST", path, content=body, headers=body.headers)

    def delete_model(self, name: str) -> None:
        """Delete a model with all its versions."""
        self._send("DELETE", to_path("/models/{}", name))

    def delete_version(self, model: Reference) -> None:
        """Delete a version, such as `churn@3`, that no alias or traffic names."""
        _split_exact(model, "delete")
        self._send("DELETE", version_path(model))

    def delete_alias(self, name: str, alias: str) -> None:
        self._send("DELETE", to_path("/models/{}/aliases/{}", name, alias))


def _split_exact(model: Reference, verb: str) -> tuple[str, str]:
    name, selector = split_reference(model)
    if not selector:
        raise InvalidRequest(f"Name the version to {verb}, as in {name}@2 or {name}@latest.")
    return name, selector
