"""`fabweb doctor`: what is wrong with this installation. Its status is 1 if something is broken."""

import argparse

from fabweb.cli.output import print_json, say
from fabweb.server.prepare import set_up_django


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
    parser.add_argument(
        "--fail-on", choices=["warning", "critical"], default="critical", help="default critical"
    )


def run(args: argparse.Namespace) -> int:
    set_up_django()
    from fabweb.server.doctor import examine

    results = list(examine())
    if args.json:
        print_json({"schema": 1, "checks": results})
    else:
        for result in results:
            say(f"{result.status:<9} {result.check:<12} {result.summary}")
    return int(any(result.status in ("critical", args.fail_on) for result in results))
