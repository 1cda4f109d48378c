"""The registry's tables."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

_SERIAL = BigInteger().with_variant(Integer, "sqlite")


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """A time that comes back in UTC from both databases."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        # SQLite would drop the zone, and compare what is left.
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC)


class Record(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        datetime: UtcTime,
        dict[str, Any]: JSON,
        list[Any]: JSON,
    }


class BlobRecord(Record):
    """A blob that is in the store, or on its way there."""

    __tablename__ = "blobs"

    digest: Mapped[str] = mapped_column(primary_key=True)
    claimed_at: Mapped[datetime]
    claims: Mapped[int] = mapped_column(server_default="0")
    """Counts the writers that have yet to commit a row that names it."""


def _blob() -> Mapped[str]:
    return mapped_column(ForeignKey("blobs.digest"), index=True)


class DatasetRecord(Record):
    __tablename__ = "datasets"

    serial: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    rows: Mapped[int] = mapped_column(BigInteger)
    columns: Mapped[list[Any]]
    warnings: Mapped[list[Any]]
    options: Mapped[dict[str, Any]]
    source_blob: Mapped[str] = _blob()
    table_blob: Mapped[str] = _blob()


class DatasetOwnerRecord(Record):
    """A key that has uploaded a dataset. Equal uploads are one dataset, so it may have several."""

    __tablename__ = "dataset_owners"
    __table_args__ = (Index(None, "key", "dataset"),)

    dataset: Mapped[str] = mapped_column(
        ForeignKey("datasets.id", ondelete="CASCADE"), primary_key=True
    )
    key: Mapped[str] = mapped_column(primary_key=True)
    filename: Mapped[str | None]


class JobRecord(Record):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "model", "serial"),
        Index(None, "status", "serial"),
        Index(None, "model", "status", "serial"),
    )

    serial: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    kind: Mapped[str] = mapped_column(server_default="train")
    key: Mapped[str] = mapped_column(server_default="admin")
    """The id of the key that started it."""
    model: Mapped[str]
    dataset: Mapped[str] = mapped_column(index=True)
    request: Mapped[dict[str, Any]]
    status: Mapped[str] = mapped_column(default="queued")
    progress: Mapped[float] = mapped_column(default=0.0)
    attempt: Mapped[int] = mapped_column(default=0)
    """Counts the starts. Only the latest may report on the job or end it."""
    crashes: Mapped[int] = mapped_column(default=0)
    version: Mapped[int | None]
    best: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    result: Mapped[str | None]
    promoted: Mapped[bool] = mapped_column(default=False)
    promotion_reason: Mapped[str | None]
    warnings: Mapped[list[Any]] = mapped_column(default=list)
    error: Mapped[str | None]
    error_code: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class ModelRecord(Record):
    """A name. The row outlives the model's deletion, so that no number is used again."""

    __tablename__ = "models"

    name: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime]
    last_version: Mapped[int]
    traffic: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))


class VersionRecord(Record):
    __tablename__ = "versions"
    __table_args__ = (UniqueConstraint("job"),)

    model: Mapped[str] = mapped_column(ForeignKey("models.name"), primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    job: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    task: Mapped[str]
    algorithm: Mapped[str]
    metrics: Mapped[dict[str, Any]]
    artifact_blob: Mapped[str] = _blob()
    evidence_blob: Mapped[str] = _blob()
    details: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    report: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True), deferred=True)


class AliasRecord(Record):
    __tablename__ = "aliases"
    __table_args__ = (
        ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
    )

    model: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int]
    threshold: Mapped[float | None]


class AliasMoveRecord(Record):
    __tablename__ = "alias_moves"
    __table_args__ = (Index(None, "model", "alias", "serial"),)

    serial: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    model: Mapped[str] = mapped_column(ForeignKey("models.name"), index=True)
    alias: Mapped[str]
    kind: Mapped[str] = mapped_column(default="move", server_default="move")
    version: Mapped[int | None]
    threshold: Mapped[float | None]
    previous: Mapped[int | None]
    returns_to: Mapped[int | None] = mapped_column(BigInteger)
    """The move that a rollback of this one restores."""
    actor: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)


class KeyRecord(Record):
    __tablename__ = "keys"
    # A new key must not inherit the serial, and so the rate limit's debt, of a revoked one.
    __table_args__ = ({"sqlite_autoincrement": True},)

    serial: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    id: Mapped[str] = mapped_column(unique=True)
    digest: Mapped[str]
    name: Mapped[str]
    scope: Mapped[str]
    models: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))
    rate_limit: Mapped[float | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class SessionRecord(Record):
    """A secret that stands for a key for a while, or a link's code, which can be traded for one."""

    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    key: Mapped[str]
    is_link: Mapped[bool]
    expires_at: Mapped[datetime]


class RevisionRecord(Record):
    """One row, which counts the changes to versions, aliases and keys, and is their lock."""

    __tablename__ = "registry_revision"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    revision: Mapped[int] = mapped_column(BigInteger)


class WorkerRecord(Record):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    seen_at: Mapped[datetime]


class VacancyRecord(Record):
    """A core that an idle worker offers to an attempt at a search."""

    __tablename__ = "vacancies"

    id: Mapped[str] = mapped_column(primary_key=True)
    job: Mapped[str] = mapped_column(index=True)
    attempt: Mapped[int]
    stage: Mapped[str]
    order: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    result: Mapped[str | None]
    """The digest of a blob."""


def is_in_log(table: Table) -> bool:
    """Whether, on SQLite, its rows are in the log's file. Such a table must be named for it."""
    return table.name.startswith("log_")


class PageRecord(Record):
    """A run of one version's kept predictions, or of a model's outcomes. It is in the log."""

    __tablename__ = "log_pages"
    __table_args__ = (Index(None, "model", "version", "serial"),)

    serial: Mapped[int] = mapped_column(_SERIAL, primary_key=True)
    model: Mapped[str]
    version: Mapped[int]
    first_at: Mapped[datetime]
    last_at: Mapped[datetime] = mapped_column(index=True)
    rows: Mapped[int] = mapped_column(BigInteger)
    content: Mapped[bytes] = mapped_column(deferred=True)


class SlotRecord(Record):
    """What one version's traffic added up to in some minutes. It is in the log."""

    __tablename__ = "log_slots"

    model: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    starts_at: Mapped[datetime] = mapped_column(primary_key=True, index=True)
    dropped: Mapped[int] = mapped_column(BigInteger)
    unshadowed: Mapped[int] = mapped_column(BigInteger)
    counts: Mapped[bytes]
