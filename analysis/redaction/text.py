"""Replaces identifiers in text: those that are known by name, and whatever has the shape of one."""

import ipaddress
import re
import string
from collections import Counter
from collections.abc import Mapping

from ..errors import InputError
from ..hostlist import expand_hostlist

MAX_RANGE_LISTED = 8
MIN_CUT_NAME = 4  # a shorter start of a name says nothing about it
# The value of a setting so named says where or who.
PRIVATE_SETTING = (
    r"[A-Z][A-Z0-9_]*"
    r"(?:HCA|ADDR|HOST|FILE|DIR|PATH|_ID|NAME|USER|ACCOUNT|LIST|PARTITION|TOKEN|KEY|SECRET|PASSWORD)S?"
)

_HEX = "[0-9a-f]"
_LABEL = r"[a-z0-9_][\w-]{0,62}"
_ENDINGS = (
    "com|net|org|edu|gov|io|ai|cloud|local|internal|lan|corp"
    "|json|jsonl|gz|csv|log|out|txt|zip|tar|pt|sqsh|sif|py"
)
# Earlier shapes win. Every repetition is bounded or cannot backtrack, since nodes write some of this text.
_SHAPES: list[tuple[str, str]] = [
    ("link", r"\b[a-z][a-z0-9+]{1,15}://[^\s<>\"']++"),
    ("setting", rf"(?-i:\b{PRIVATE_SETTING})=(?P<setting_value>[^\s<>]++)"),
    (
        "device",
        r"\b(?:serial(?: number| no\.?)?|s/n|guid|uuid)\s{0,40}[:=#]?\s{0,40}"
        r"(?P<device_value>(?=[\w:-]*\d)[\w:-]{6,}+)",
    ),
    ("user", r"(?<![\w.+-])[\w.+-]++@[\w-][\w.-]*+(?::\d+)?"),
    ("path", r"(?<![\w<)%/.~])(?:~[\w-]*+|\.{1,2})?/[\w.*$][^\s<>\"'`,;]*+"),
    ("path", r"\b[a-z]:\\[^\s<>\"']++"),
    ("path", r"(?<![\w./-])[\w.-]++(?:/[\w.*-]++){2,}+"),
    ("device", rf"\b(?:(?:GPU|MIG)-)?{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}\b"),
    ("device", rf"\b{_HEX}{{2}}(?:[:-]{_HEX}{{2}}){{5,19}}\b|\b{_HEX}{{4}}(?::{_HEX}{{4}}){{3}}\b(?!:)"),
    ("device", rf"\b0x{_HEX}{{12,}}+|(?<![\w.])(?=\d*+[a-f]){_HEX}{{16,}}+\b|(?<![\w.])\d{{13}}(?![\w.])"),
    ("device", rf"\b(?:{_HEX}{{4,8}}:{_HEX}{{2}}:{_HEX}{{2}}(?:\.[0-7])?|{_HEX}{{2}}:{_HEX}{{2}}\.[0-7])\b"),
    ("ipv6", rf"(?<![\w:]){_HEX}{{0,4}}(?::{_HEX}{{0,4}}){{2,7}}(?![\w:])"),
    ("range", r"(?<![\w.-])[\w.-]++(?:\[[\d, -]++(?:\][\w.-]*+|…))++"),
    ("address", r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?(?!\.?\d)"),
    ("name", rf"(?<![\w.-])(?:{_LABEL}\.){{1,8}}(?:{_ENDINGS})\b(?!\.\w)"),
    ("name", rf"(?<![\w.-])(?!torch\.)(?:{_LABEL}\.){{2,8}}[a-z]{{2,}}+\b"),
    ("nic", r"\b(?:mlx\d_\w++|(?:ib|eth|bond|eno|rdma)\d\w*+|(?:en|ib|roce)[ps]\d\w*+)"),
    ("wiring", r"(?-i:\b(?:PIX|PXB|PHB|NODE|SYS|NV\d{1,2})\b)"),
]
_PATTERNS = [(kind, re.compile(pattern, re.IGNORECASE)) for kind, pattern in _SHAPES]
_CUT_WORD = re.compile(r"(?<![\w.-])([\w.-]++)…")
_SLOT = re.compile("\ue000([\ue100-\ue109]+)\ue001")  # private-use marks, which no shape can match again


class Redactor:
    """One for each export: within it, a thing has the same pseudonym everywhere."""

    def __init__(self, known: Mapping[str, str], aliases: Mapping[str, str] | None = None) -> None:
        """`known` maps a name to its kind, such as host. `aliases` maps a second name to the first."""
        self._aliases = {alias.lower(): name.lower() for alias, name in (aliases or {}).items()}
        self._kinds = {name.lower(): kind for name, kind in known.items() if name.strip()}
        self._kinds |= {alias: self._kinds.get(name, "host") for alias, name in self._aliases.items()}
        self._pseudonyms: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._hidden: list[str] = []
        hosts = [name for name, kind in self._kinds.items() if kind == "host"]
        # gpu07 gives away gpu99, though nobody registered that one.
        stems = {_stem(name) for name in hosts if re.fullmatch(r"[a-z].*\d.*", name)}
        phrases = [name for name in self._kinds if re.search(r"[^\w.:@-]", name)]
        self._phrases = _any_of([re.escape(phrase) for phrase in phrases])
        self._names = _any_of(
            [*(re.escape(name) for name in self._kinds if _stem(name) not in stems), *stems]
        )

    def __call__(self, text: str) -> str:
        text = re.sub("[\ue000\ue001]", "", text)
        text = self._phrases.sub(self._hide_name, text)  # first, or a path with a space would be cut there
        for kind, pattern in _PATTERNS:
            text = pattern.sub(lambda match: self._hide_shape(kind, match), text)  # noqa: B023 - called at once
        text = _CUT_WORD.sub(self._hide_cut_name, self._names.sub(self._hide_name, text))
        return _SLOT.sub(lambda slot: self._hidden[int("".join(str(ord(c) - 0xE100) for c in slot[1]))], text)

    def pseudonym(self, name: str, kind: str) -> str:
        name = self._aliases.get(name.lower(), name.lower())
        if name not in self._pseudonyms:
            kind = self._kinds.get(name, kind)
            self._counts[kind] += 1
            # Letters, in order of appearance: a number would read as a place in the rack.
            self._pseudonyms[name] = f"{kind}-{_letters(self._counts[kind])}"
        return self._pseudonyms[name]

    def _hide_name(self, match: re.Match[str]) -> str:
        return self._slot(self.pseudonym(match[0], "host"))

    def _hide_cut_name(self, match: re.Match[str]) -> str:
        start = match[1].lower()
        is_cut_name = len(start) >= MIN_CUT_NAME and any(name.startswith(start) for name in self._kinds)
        return "…" if is_cut_name else match[0]

    def _hide_shape(self, kind: str, match: re.Match[str]) -> str:
        if kind == "range":
            return self._hide_range(match[0])
        if kind == "wiring":
            return self._slot("[wiring]")
        if kind == "ipv6" and not _is_ipv6(match[0]):
            return match[0]
        start = match.start(match.lastgroup or 0) - match.start()
        value = match[0][start:].rstrip(".:)")
        hidden = self._slot(self.pseudonym(value, "address" if kind == "ipv6" else kind))
        return match[0][:start] + hidden + match[0][start + len(value) :]

    def _hide_range(self, text: str) -> str:
        if text.endswith("…"):
            return self._slot("several hosts…")
        name_list = text.rstrip(".")
        try:
            names = expand_hostlist(name_list)
        except InputError:
            return self._slot("several hosts")
        listed = ", ".join(self.pseudonym(name, "host") for name in names[:MAX_RANGE_LISTED])
        more = f" and {len(names) - MAX_RANGE_LISTED} more" if len(names) > MAX_RANGE_LISTED else ""
        return self._slot(listed + more) + text[len(name_list) :]

    def _slot(self, replacement: str) -> str:
        self._hidden.append(replacement)
        return "\ue000" + "".join(chr(0xE100 + int(digit)) for digit in str(len(self._hidden) - 1)) + "\ue001"


def _stem(name: str) -> str:
    """A pattern for every name that differs from this one only in its numbers."""
    return re.sub(r"\d+", r"\\d+", re.escape(name))


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    """The longest first, and only as whole words, where an underscore or a dash parts words too."""
    longest_first = "|".join(sorted(patterns, key=len, reverse=True)) or "(?!)"
    return re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])", re.IGNORECASE)


def _is_ipv6(text: str) -> bool:
    try:
        return ipaddress.IPv6Address(text) != ipaddress.IPv6Address("::")
    except ValueError:
        return False


def _letters(number: int) -> str:
    letters = ""
    while number:
        number, index = divmod(number - 1, 26)
        letters = string.ascii_uppercase[index] + letters
    return letters
