"""`fabweb push`: send traces to a server."""

import argparse
import os
import tarfile
import tempfile
from pathlib import Path
from typing import BinaryIO

from analysis.errors import InputError
from fabweb.cli.server_client import Server, add_run_arguments, follow
from workers.node.fetch import list_traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", metavar="PATH", nargs="+", type=Path, help="trace files, folders, or an archive"
    )
    parser.add_argument("--job", help="the name or id of the job that they belong to")
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    server = Server(args.server)
    is_one_file = len(args.paths) == 1 and args.paths[0].is_file()
    try:
        file = args.paths[0].open("rb") if is_one_file else _pack(args.paths)
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from None
    with file:
        name = args.paths[0].name if is_one_file else "traces.tar"
        submitted = server.call("POST", "/runs/upload", file=file, params={"name": name, "job": args.job})
    return follow(server, submitted, args)


def _pack(paths: list[Path]) -> BinaryIO:
    """Only what can be a trace, so that a checkpoint beside them is not sent."""
    files: list[str] = []
    for path in paths:
        listing = list_traces(str(path))
        for name, reason in listing["unreadable"].items():
            raise InputError(f"{name} cannot be read: {reason}.")
        if not listing["files"]:
            raise InputError(f"{path} holds no traces." if path.exists() else f"{path} does not exist.")
        files += [file["path"] for file in listing["files"]]
    root = os.path.commonpath([os.path.dirname(file) for file in files])
    packed = tempfile.TemporaryFile()  # noqa: SIM115 - the caller closes it
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:
        for file in dict.fromkeys(files):
            archive.add(file, os.path.relpath(file, root))
    return packed
