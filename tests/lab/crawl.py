"""Finds the dashboard's pages as a visitor does, by following links."""

import html
import re
from collections import Counter, deque
from urllib.parse import parse_qs, urljoin, urlsplit

from django.urls import resolve

_LINK = re.compile(r"""<a\b[^>]*\bhref="([^"#]+)""")
_SCRIPT = re.compile(r"<script\b.*?</script>", re.DOTALL)


def sort_of(path):
    """Pages of one sort differ only in their numbers."""
    address = urlsplit(path)
    return " ".join([resolve(address.path).view_name, *sorted(parse_qs(address.query))])


def crawl(get, starts=("/",), each=2):
    """Every start, and `each` more of every sort. `get` fetches a path."""
    waiting, seen, counts, found = deque(starts), set(starts), Counter(), {}
    while waiting:
        path = waiting.popleft()
        response = found[path] = get(path)
        for link in _LINK.findall(_SCRIPT.sub("", response.text)) if is_page(response) else ():
            link = urljoin(path, html.unescape(link))
            if link.startswith("/") and link not in seen and counts[sort_of(link)] < each:
                counts[sort_of(link)] += 1
                seen.add(link)
                waiting.append(link)
    return found


def is_page(response):
    headers = response.headers
    return "text/html" in headers.get("Content-Type", "") and "attachment" not in headers.get(
        "Content-Disposition", ""
    )
