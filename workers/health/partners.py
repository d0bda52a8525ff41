"""Chooses whom each node pings."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from analysis.health.facts import Address, NodeFacts
from analysis.tools.interfaces import Interface

PARTNERS = 3  # with those that ping it in turn, enough to tell a node's fault from its partner's
MAX_INTERFACES = 16
REMEMBERED = 64  # how far back to look for nodes on the same network


class Partners:
    """A node pings the few that answered just before it. So nobody waits, and nobody is flooded."""

    def __init__(self, peers: Sequence[NodeFacts] = ()) -> None:
        self._recent: deque[list[Address]] = deque(maxlen=REMEMBERED)
        self._recent.extend(_real(peer.addresses) for peer in peers)

    def targets(self, addresses: Sequence[Address]) -> list[dict[str, Any]]:
        own = _real(addresses)
        own_addresses = {address.address for address in addresses}
        targets = []
        for source in own:
            matches = (_counterpart(source, others) for others in reversed(self._recent))
            found = {
                match.address: match for match in matches if match and match.address not in own_addresses
            }
            for match in list(found.values())[:PARTNERS]:
                mtu_bytes = min(source.mtu_bytes, match.mtu_bytes)
                targets.append({"source": source.address, "address": match.address, "mtu_bytes": mtu_bytes})
        self._recent.append(own)
        return targets


def _real(addresses: Sequence[Address]) -> list[Address]:
    real = (a for a in addresses if not Interface(name=a.interface).is_plumbing)
    return [address for address in real if not address.address.startswith(("127.", "169.254."))][
        :MAX_INTERFACES
    ]


def _counterpart(source: Address, others: Sequence[Address]) -> Address | None:
    """The interface of the same name is on the same rail, even where each has a routed subnet of its own."""
    same_subnet = [other for other in others if other.subnet == source.subnet]
    same_name = [other for other in same_subnet or others if other.interface == source.interface]
    return next(iter(same_name or same_subnet), None)
