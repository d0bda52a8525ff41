"""Says who and what answered: the far end of "Test connection"."""

import importlib.util
import socket
import sys
from typing import Any, Dict

from workers.node.runtime import Link


def main(args: None, link: Link) -> Dict[str, Any]:
    return {
        "hostname": socket.gethostname(),
        "python": ".".join(str(part) for part in sys.version_info[:3]),
        "has_torch": importlib.util.find_spec("torch") is not None,
    }
