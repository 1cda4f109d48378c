"""Settings, read from `FITSERVE_*` environment variables."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

import psutil
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from fitserve.errors import Unavailable
from fitserve.leftovers import hold

MIB = 1024**2
KEY_PREFIX = "fs_"
CGROUP = Path("/sys/fs/cgroup")


def make_key() -> str:
    return KEY_PREFIX + secrets.token_urlsafe(32)


def container_limits(*names: str) -> list[int]:
    """Return the numbers in these files of a container's control group. No limit gives none."""
    texts = [(CGROUP / name).read_text() for name in names if os.access(CGROUP / name, os.R_OK)]
    return [int(word) for text in texts for word in text.split() if word.isdigit()]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="FITSERVE_", env_ignore_empty=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("fitserve-data")
    database_url: str | None = Field(None, pattern=r"^(sqlite:///.|postgres(ql)?(\+psycopg)?://)")
    storage_url: str | None = None
    api_key: SecretStr | None = None

    max_upload_bytes: PositiveInt = 2048 * MIB
    upload_memory_bytes: PositiveInt = 4096 * MIB
    max_body_bytes: PositiveInt = 64 * MIB
    max_columns: PositiveInt = 10_000
    model_cache_bytes: PositiveInt = 2048 * MIB

    max_connections: PositiveInt = 4096
    max_requests: PositiveInt = 512
    max_bytes_in_flight: PositiveInt = 256 * MIB
    max_queued_jobs: PositiveInt = 1000
    client_timeout_seconds: PositiveFloat = 30

    key_cache_seconds: float = Field(3600, ge=1)
    log_retention_days: float = Field(90, gt=0, le=36_500)
    log_buffer_bytes: PositiveInt = 64 * MIB

    worker_jobs: PositiveInt = 2
    worker_timeout_seconds: PositiveFloat = 15
    outage_seconds: PositiveFloat = 600
    fit_timeout_seconds: PositiveFloat = 3600
    fit_memory_bytes: PositiveInt | None = None

    @field_validator("api_key")
    @classmethod
    def _fit_for_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        text = key.get_secret_value().strip()
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("the key must be printable ASCII")
        return SecretStr(text)

    @property
    def most_fit_bytes(self) -> int:
        limits = container_limits("memory.max", "memory/memory.limit_in_bytes")
        return self.fit_memory_bytes or min([psutil.virtual_memory().total, *limits]) // 2

    @property
    def key_file(self) -> Path:
        return self.data_dir.absolute() / "api-key"

    def folder(self, name: str = "") -> Path:
        """Return a folder in the data folder, making both private to the user if they are new."""
        root = self.data_dir.absolute()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
        return root / name

    @contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """A path in a new folder, which goes away afterwards with all that is in it."""
        with TemporaryDirectory(dir=self.folder("scratch"), ignore_cleanup_errors=True) as folder:
            descriptor = hold(Path(folder))
            try:
                yield Path(folder, "file")
            finally:
                os.close(descriptor)

    def admin_key(self) -> str:
        """Return the admin key: the setting, or else the one that the first start made."""
        if self.api_key:
            return self.api_key.get_secret_value()
        if not self.key_file.exists():
            # Linking a finished file lets processes that start together agree on one key.
            with NamedTemporaryFile("w", dir=self.folder()) as draft, suppress(FileExistsError):
                print(make_key(), file=draft, flush=True)
                self.key_file.hardlink_to(draft.name)
        if key := self.key_file.read_text().strip():
            return key
        raise Unavailable(f"{self.key_file} is empty. Delete it to have a new key made.")
