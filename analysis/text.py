"""Bytes as editors, shells and spreadsheets save them, turned into text."""

import codecs

_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def declared_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark, or the NULs of unmarked UTF-16, give away."""
    for mark, encoding in _MARKED_ENCODINGS:
        if head.startswith(mark):
            return encoding
    even, odd = head[:256:2], head[1:256:2]
    if odd.count(0) > len(odd) / 2 and not even.count(0):
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and not odd.count(0):
        return "utf-16-be"
    return None


def decode_text(data: bytes) -> str:
    """Never fails, and ends every line with a line feed."""
    if encoding := declared_encoding(data):
        text = data.decode(encoding, errors="replace")
    else:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def storable(text: str) -> str:
    """Without the NULs and lone surrogates that a node can send and a database refuses."""
    return text.replace("\0", "").encode(errors="replace").decode()
