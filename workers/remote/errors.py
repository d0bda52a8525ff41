"""What can go wrong between a worker and a node, each in words that say what to do."""

import errno
import re
from enum import StrEnum

from workers.remote.hosts import Host


class Problem(StrEnum):
    NAME_NOT_FOUND = "name-not-found"
    REFUSED = "refused"
    TIMED_OUT = "timed-out"
    UNREACHABLE = "unreachable"
    KEY_REJECTED = "key-rejected"
    HOST_KEY_CHANGED = "host-key-changed"
    JUMP_FAILED = "jump-failed"
    NO_PYTHON = "no-python"
    CONNECTION_LOST = "connection-lost"
    DEADLINE = "deadline"
    PROGRAM_FAILED = "program-failed"

    @classmethod
    def from_ssh_message(cls, text: str) -> "Problem":
        matches = (problem for pattern, problem in _SSH_MESSAGES if re.search(pattern, text, re.IGNORECASE))
        return next(matches, cls.UNREACHABLE)


_SSH_MESSAGES = (
    ("host identification has changed|host key verification failed", Problem.HOST_KEY_CHANGED),
    (r"permission denied \(|too many authentication failures", Problem.KEY_REJECTED),
    ("could not resolve|service not known|name resolution|nodename nor|no address", Problem.NAME_NOT_FOUND),
    (f"connection refused|errno {errno.ECONNREFUSED}]", Problem.REFUSED),
    ("timed out", Problem.TIMED_OUT),
    ("closed by remote host|not responding|broken pipe", Problem.CONNECTION_LOST),
)
_MESSAGES = {
    Problem.NAME_NOT_FOUND: "The name {host} was not found. Check its spelling, or use its address.",
    Problem.REFUSED: "{host} refused the connection. Check that sshd is running, and on which port.",
    Problem.TIMED_OUT: "{host} timed out. Check that it is up, and that no firewall drops SSH.",
    Problem.UNREACHABLE: "{host} could not be reached. Check that it is up, or add a jump host.",
    Problem.KEY_REJECTED: "{host} rejected the key{for_user}. Add the public key to its authorized_keys.",
    Problem.HOST_KEY_CHANGED: (
        "The host key of {host} has changed. Accept the new key only if the machine was reinstalled."
    ),
    Problem.JUMP_FAILED: "{host} was not tried, because the jump host failed.",
    Problem.NO_PYTHON: "{host} started no Python 3.6 or later. Check the interpreter and activation line.",
    Problem.CONNECTION_LOST: "The connection to {host} was lost. Check that it is still up.",
    Problem.DEADLINE: "{host} did not finish in time, and the work there was stopped.",
    Problem.PROGRAM_FAILED: "The program on {host} failed.",
}
MAX_DETAIL_CHARS = 500


class NodeError(Exception):
    """`detail` may be the node's own words, and so is untrusted text."""

    def __init__(self, host: Host, problem: Problem, detail: str = "") -> None:
        self.host = host
        self.problem = problem
        self.detail = " ".join(detail.replace("\0", "").split())[-MAX_DETAIL_CHARS:]
        message = _MESSAGES[problem].format(
            host=Host(host.name, port=host.port), for_user=f" for user {host.user}" if host.user else ""
        )
        super().__init__(f"{message} ({self.detail})" if self.detail else message)
