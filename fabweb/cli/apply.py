"""`fabweb apply`: set up a server's clusters, jobs and schedules from one YAML file."""

import argparse
from pathlib import Path

from analysis.errors import InputError
from analysis.text import decode_text
from fabweb.cli.output import say
from fabweb.cli.server_client import Server, add_server_arguments
from fabweb.plain_yaml import MAX_BYTES, read_mapping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path)
    parser.add_argument("--dry-run", action="store_true", help="say what would change, and change nothing")
    add_server_arguments(parser)


def run(args: argparse.Namespace) -> int:
    try:
        with args.file.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise InputError(f"It is past the limit of {MAX_BYTES >> 20} MiB.")
        document = {section: entries or [] for section, entries in read_mapping(decode_text(data)).items()}
    except (OSError, InputError) as error:
        raise InputError(f"{args.file}: {getattr(error, 'strerror', error)}") from None
    for entry in Server(args.server).call("POST", "/apply", json=document, params={"dry_run": args.dry_run}):
        say(f"{entry['kind']} {entry['name']}: {'would be ' if args.dry_run else ''}{entry['change']}")
    return 0
