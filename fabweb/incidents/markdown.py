"""People's Markdown as HTML, and plain text as Markdown."""

import re

import nh3
from django.utils.safestring import SafeString
from markdown_it import MarkdownIt

# No images: fetching one would tell another server who is reading.
_RENDERER = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable(["table", "strikethrough"])
    .disable("image")
)


def to_html(markdown: str) -> SafeString:
    return SafeString(nh3.clean(_RENDERER.render(markdown), url_schemes={"http", "https", "mailto"}))


def escape(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&])", r"\\\1", " ".join(str(text).split()))
