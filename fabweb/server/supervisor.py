"""Keeps the web server, the worker and beat alive, and stops them together."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import Self

from analysis.errors import InputError
from fabweb.home import home_folder

STOP_GRACE_S = 2.0  # a run that is cut short is taken up again once its lease has run out
QUICK_DEATH_S = 20.0
MAX_QUICK_DEATHS = 5  # a process that cannot start is reported, not started for ever


class Child:
    """One process of `fabweb.server.process`, in a session of its own."""

    def __init__(self, role: str, *arguments: str, pass_fds: Sequence[int] = ()) -> None:
        self.role = role
        self._command = [sys.executable, "-P", "-m", "fabweb.server.process", role, *arguments]
        self._pass_fds = pass_fds
        self._quick_deaths = 0

    def start(self) -> None:
        self._started = time.monotonic()
        # Its input stays open as long as we live, so it notices even a SIGKILL of ours.
        self.process = subprocess.Popen(
            self._command,
            cwd=home_folder(),
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
            pass_fds=self._pass_fds,
            start_new_session=True,
        )

    def revive(self) -> None:
        if self.process.poll() is None:
            return
        self.kill()
        self._quick_deaths = self._quick_deaths + 1 if time.monotonic() - self._started < QUICK_DEATH_S else 0
        if self._quick_deaths >= MAX_QUICK_DEATHS:
            raise InputError(f"The {self.role} process keeps stopping. Its own message is above.")
        print(
            f"The {self.role} process stopped ({self.process.returncode}); starting it again.",
            file=sys.stderr,
        )
        self.start()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


class Supervisor:
    def __init__(self, children: Sequence[Child]) -> None:
        self._children = children
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: self._stopping.set())
        for child in self._children:
            child.start()
        return self

    def __exit__(self, *exception: object) -> None:
        for child in self._children:
            child.process.terminate()
        give_up_at = time.monotonic() + STOP_GRACE_S
        for child in self._children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, give_up_at - time.monotonic()))
            child.kill()

    def running(self) -> bool:
        """Wait a moment and revive what has died. False once we are asked to stop."""
        time.sleep(0.2)
        if self._stopping.is_set():
            return False
        for child in self._children:
            child.revive()
        return True
