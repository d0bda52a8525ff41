"""Walks every route, so that a new one is closed unless it is listed here."""

import re

from django.urls import URLResolver, get_resolver

PUBLIC = {"healthz", "accounts/login/", "accounts/setup/<str:token>/"}


def routes(patterns=None, prefix=""):
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(entry, URLResolver):
            yield from routes(entry.url_patterns, prefix + str(entry.pattern))
        else:
            yield prefix + str(entry.pattern)


def example(route):
    return "/" + re.sub(r"<[^>]+>", "1", route)


def test_strangers_are_sent_to_sign_in_everywhere_but_the_public_routes(client, db):
    def is_open(route):
        responses = (client.get(example(route)), client.post(example(route)))
        return not all(response.get("Location", "").startswith("/accounts/login/") for response in responses)

    assert {route for route in routes() if is_open(route)} == PUBLIC
