"""`fabweb start`: have a server run a check, a benchmark or a collection."""

import argparse
import json
from typing import Any

from fabweb.cli.server_client import Server, add_run_arguments, follow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", help="such as check, bench, collect or diagnose")
    parser.add_argument("--cluster", help="its name or id")
    parser.add_argument("--job", help="its name or id")
    parser.add_argument("--hosts", default="", metavar="LIST", help="only these nodes, such as gpu[01-04]")
    parser.add_argument("--option", metavar="NAME=VALUE", type=_option, action="append", default=[])
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    server = Server(args.server)
    order = {"kind": args.kind, "cluster": args.cluster, "job": args.job, "nodes": args.hosts}
    return follow(server, server.call("POST", "/runs", json=order | {"options": dict(args.option)}), args)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
