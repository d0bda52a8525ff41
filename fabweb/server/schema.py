"""The database's tables as they are now, which may be those of an earlier release."""

from collections.abc import Collection

from django.apps.registry import Apps
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from analysis.errors import InputError

Migration = tuple[str, str]  # its app and its name


def applied_migrations() -> list[Migration]:
    return sorted(MigrationLoader(connection).applied_migrations)


def pending_migrations() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def refuse_newer_schema(migrations: Collection[Migration] | None = None, what: str = "The database") -> None:
    loader = MigrationLoader(None)
    known = loader.disk_migrations.keys() | {
        old for new in loader.replacements.values() for old in new.replaces
    }
    apps = loader.migrated_apps
    found = applied_migrations() if migrations is None else migrations
    # A shared database may hold another project's migrations, but a backup holds only ours.
    if any(each not in known and (each[0] in apps or migrations is not None) for each in found):
        raise InputError(f"{what} comes from a later version of fabweb. Upgrade this one.")


def models_at(migrations: Collection[Migration]) -> Apps:
    loader = MigrationLoader(connection)
    return loader.project_state([each for each in migrations if each in loader.graph.nodes]).apps
