"""The client's own keys."""

import re
from dataclasses import dataclass, field

import asyncssh

from analysis.errors import InputError

_ARMOUR = re.compile(r"(-----BEGIN [A-Z ]+-----)(.*?)(-----END [A-Z ]+-----)", re.DOTALL)


@dataclass(frozen=True)
class KeyPair:
    private: str = field(repr=False)
    public: str


def generate_key(comment: str = "fabweb") -> KeyPair:
    return _pair(asyncssh.generate_private_key("ssh-ed25519", comment=comment))


def read_key(text: str, passphrase: str = "") -> KeyPair:
    """A pasted private key, with its passphrase taken off. No error repeats any of the text."""
    match = _ARMOUR.search(text)
    if not match:
        looks_public = re.search(r"(ssh-(ed25519|rsa)|ecdsa-sha2-\S+) AAAA", text)
        raise InputError(
            "This is a public key. Give the private one, which starts with -----BEGIN."
            if looks_public
            else "This is not a whole private key: it must run from -----BEGIN to the -----END line."
        )
    # Pasting indents lines, or joins them with spaces.
    body = "\n".join(line.strip() for line in match[2].strip().splitlines())
    try:
        return _pair(asyncssh.import_private_key(f"{match[1]}\n{body}\n{match[3]}\n", passphrase or None))
    except ValueError as error:
        if re.search("passphrase|decrypt", str(error), re.IGNORECASE):
            raise InputError("The key is protected by a passphrase, which is missing or wrong.") from None
        raise InputError("The private key is damaged, or of a kind that is not supported.") from None


def _pair(key: asyncssh.SSHKey) -> KeyPair:
    return KeyPair(
        key.export_private_key().decode(), key.export_public_key().decode(errors="replace").strip()
    )
