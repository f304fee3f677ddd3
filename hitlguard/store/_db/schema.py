"""The schema's versions. A new database is version 1, migrated like any other."""

import os

from . import version_1, version_2
from .driver import Driver, StoreError, Tx

_VERSIONS = (version_1.STATEMENTS, version_2.STATEMENTS)
VERSION = len(_VERSIONS)


def version_of(tx: Tx, driver: Driver, *, required: bool) -> int:
    """0 if there are no tables. Raises if they are too new, or absent and required."""
    if not tx.has_table("hitlguard_meta"):
        if required:
            raise StoreError(f"{driver.name} is not a hitlguard database")
        return 0
    ((version,),) = tx.rows("SELECT max(version) FROM hitlguard_meta")
    if version not in range(1, VERSION + 1):
        raise StoreError(
            f"{driver.name} has schema version {version}, and this release of hitlguard knows "
            f"versions up to {VERSION}; upgrade hitlguard"
        )
    return int(version)


def migrate(tx: Tx, driver: Driver) -> None:
    """Make the tables or bring them up to date, unless another process just did."""
    tx.lock("schema")
    version = version_of(tx, driver, required=False)
    for parts in _VERSIONS[version:]:
        for part in parts:
            shared = part.everywhere.format(**driver.types).split(";")
            for statement in filter(str.strip, [*shared, *getattr(part, driver.kind)]):
                tx.change(statement)
    if not version:
        tx.change("INSERT INTO hitlguard_meta VALUES (?, ?)", VERSION, os.urandom(16).hex())
    elif version < VERSION:
        tx.change("UPDATE hitlguard_meta SET version = ?", VERSION)


def needs_owner(driver: Driver, version: int) -> StoreError:
    return StoreError(
        f"{driver.name} has schema version {version}, and this user may not migrate it to version "
        f"{VERSION}; as its owner, run: hitlguard migrate --db URL"
    )
