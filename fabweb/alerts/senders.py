"""Hands one message to Apprise, in the form that its channel takes."""

import html
import logging
from urllib.parse import parse_qsl, quote, urlencode, urlsplit, urlunsplit

from fabweb.alerts.models import ChannelKind, Delivery

RECOVERED = "ok"  # a delivery's severity, beside those of findings
_APPRISE_TYPES = {"critical": "failure", "warning": "warning", RECOVERED: "success"}


def send(delivery: Delivery) -> str:
    """Returns why it failed, or nothing."""
    import apprise  # slow to load, and most processes never send

    kind, destination = delivery.channel.kind, delivery.channel.destination
    body = delivery.body
    if kind == ChannelKind.SLACK:
        # Slack reads <...> as links and mentions, and a node's text must not ring a whole channel.
        body = html.escape(f"*{delivery.title}*\n{body}", quote=False)
    notifier = apprise.Apprise()
    if not notifier.add(
        _email_url(destination) if kind == ChannelKind.EMAIL else _http_url(kind, destination)
    ):
        return "The channel's address is not usable."
    with apprise.LogCapture(level=logging.WARNING, fmt="%(message)s") as log:
        sent = notifier.notify(body, delivery.title, _APPRISE_TYPES.get(delivery.severity, "info"))
        return "" if sent else " ".join(log.getvalue().split()) or "It was not accepted."


def _email_url(destination: dict[str, str]) -> str:
    options = {"to": destination["recipients"], "from": destination["sender"], "format": "text"}
    options |= {
        "mode": destination["security"],
        "smtp": urlsplit(f"//{destination['server']}").hostname or "",
    }
    login = f"{quote(destination['username'], '')}:{quote(destination['password'], '')}@"
    scheme = "mailto" if destination["security"] == "insecure" else "mailtos"
    address = (login if destination["username"] else "") + destination["server"]
    return f"{scheme}://{address}?{urlencode(options, quote_via=quote)}"


def _http_url(kind: str, destination: dict[str, str]) -> str:
    url = urlsplit(destination["url"])
    options = {f"-{name}": value for name, value in parse_qsl(url.query)}
    if kind == ChannelKind.SLACK:
        # Apprise's generic JSON, reshaped: its Slack plugin cannot reach a compatible server of one's own.
        options |= {":message": "text", ":title": "", ":type": "", ":version": "", ":attachments": ""}
    scheme = "jsons" if url.scheme == "https" else "json"
    return urlunsplit((scheme, url.netloc, url.path or "/", urlencode(options, quote_via=quote), ""))
