"""`fabweb wait`: follow a server's run to its end."""

import argparse

from fabweb.cli.server_client import Server, add_run_arguments, follow


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=int, help="the number that start or push printed")
    add_run_arguments(parser, always_waits=True)


def run(args: argparse.Namespace) -> int:
    server = Server(args.server)
    return follow(server, server.call("GET", f"/runs/{args.run}"), args)
