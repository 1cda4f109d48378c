"""Opens a backup, checks all of it, and brings its rows up to date."""

import hashlib
import shutil
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec
from sqlalchemy import exc, text

from fitserve.backup import contents
from fitserve.errors import InvalidRequest, Unavailable
from fitserve.registry.database import Database
from fitserve.registry.migrate import get_schema, is_known, upgrade
from fitserve.registry.records import Record
from fitserve.settings import MIB, Settings

# `zipfile` has no one error for damage. RuntimeError is for a password or a method that it lacks.
_DAMAGE = BadZipFile, EOFError, KeyError, RuntimeError, ValueError, zlib.error, exc.DatabaseError


@dataclass(frozen=True)
class Backup:
    manifest: contents.Manifest
    rows: Database
    """A scratch copy, with the tables of this release."""
    digests: list[str]
    archive: ZipFile

    def extract_blob(self, digest: str, target: Path) -> None:
        _extract(self.archive, contents.BLOBS + digest, target)


@contextmanager
def open_backup(path: Path, settings: Settings) -> Iterator[Backup]:
    with ExitStack() as stack:
        rows, rows_path = stack.enter_context(contents.scratch_database(settings))
        try:
            archive = stack.enter_context(ZipFile(path))
            manifest = _read_manifest(archive)
            _extract(archive, contents.ROWS, rows_path)
            _check_rows(rows, manifest)
            upgrade(rows)
            digests = _read_through(rows)
            for digest in digests:
                _check_blob(archive, digest)
        except (*_DAMAGE, msgspec.DecodeError, Unavailable) as error:
            raise InvalidRequest(
                f"{path} is damaged, cut short or not a backup. Nothing was restored."
            ) from error
        yield Backup(manifest, rows, digests, archive)


def _read_manifest(archive: ZipFile) -> contents.Manifest:
    with archive.open(contents.MANIFEST) as file:
        fields = msgspec.json.decode(file.read(MIB), type=dict)
    # A later format may have other fields.
    if msgspec.convert(fields["format_version"], int) <= contents.FORMAT_VERSION:
        manifest = msgspec.convert(fields, contents.Manifest)
        if is_known(manifest.schema):
            return manifest
    raise InvalidRequest("A newer release of fitserve wrote this backup. Upgrade fitserve.")


def _check_rows(rows: Database, manifest: contents.Manifest) -> None:
    with rows.reading() as session:
        # A view, a trigger or a virtual table, none of which has a page, would be code.
        code = session.scalar(text("SELECT name FROM sqlite_master WHERE rootpage = 0"))
        if code or get_schema(session) != manifest.schema:
            raise ValueError("the tables are not those of the manifest")
        if session.execute(text("PRAGMA foreign_key_check")).first():
            raise ValueError("a row refers to one that is absent")


def _read_through(rows: Database) -> list[str]:
    """See that every value can be read, and return the digests that the rows name."""
    with rows.reading() as session:
        for table in contents.list_tables(Record.metadata):
            for _ in contents.read_rows(session, table):
                pass
        return list(contents.list_blobs(session, Record.metadata))


def _check_blob(archive: ZipFile, digest: str) -> None:
    """A digest that passes is a hash, and so is safe as a name in the store."""
    found = hashlib.sha256()
    with archive.open(f"{contents.BLOBS}{digest}") as blob:
        while chunk := blob.read(MIB):
            found.update(chunk)
    if found.hexdigest() != digest:
        raise ValueError("a blob does not match its hash")


def _extract(archive: ZipFile, name: str, target: Path) -> None:
    with archive.open(name) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file, MIB)
