"""`fabweb backup FILE`: the database, the stored files and the keys, in one file."""

import argparse
import sys
from pathlib import Path

from analysis.errors import InputError
from analysis.wording import size
from fabweb.cli.output import say
from fabweb.server.prepare import set_up_django, using_database


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="a zip; an earlier backup there is replaced")
    parser.add_argument(
        "--without-keys", action="store_true", help="for a team that keeps its keys elsewhere"
    )


def run(args: argparse.Namespace) -> int:
    set_up_django()
    from fabweb.backup.archive import is_backup
    from fabweb.backup.saving import save_backup

    path: Path = args.file
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_backup(path))):
        raise InputError(f"{path} is there already, and is not a fabweb backup. Choose another name.")
    with using_database():
        saved = save_backup(path, with_keys=not args.without_keys)
    rows = sum(table.rows for table in saved.manifest.tables.values())
    say(f"Saved {rows:,} rows and {saved.manifest.files:,} files to {path} ({size(path.stat().st_size)}).")
    if saved.manifest.keys:
        say("It holds the keys to your clusters, so keep it as you would keep them.")
    if saved.lost_files:
        print(
            f"{len(saved.lost_files):,} files were gone from the storage, and are not in it.", file=sys.stderr
        )
    return 0
