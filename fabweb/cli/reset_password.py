"""`fabweb reset-password`: the way back in when no admin can sign in."""

import argparse

from analysis.errors import InputError
from fabweb.server.prepare import prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("username")


def run(args: argparse.Namespace) -> int:
    prepare()
    from axes.utils import reset as lift_lockout
    from django.conf import settings

    from fabweb.accounts.links import reset_path
    from fabweb.accounts.models import User

    user = User.objects.filter(username=args.username).first()
    if user is None:
        raise InputError(f"There is no user named {args.username!r}.")
    lift_lockout(username=user.username)
    print(settings.BASE_URL + reset_path(user))
    return 0
