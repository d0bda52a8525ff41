"""Real PostgreSQL and Redis servers, on loopback ports and folders of their own."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time

from tests.lab.processes import free_port, wait_until
from tests.lab.requirements import program


class Service:
    stop_signal = signal.SIGINT

    def __enter__(self):
        self.folder = tempfile.mkdtemp(prefix="fabweb-service-")
        self.port = free_port()
        self.prepare()
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    def crash(self, number, down_for_s):
        self.process.send_signal(number)
        self.process.wait(60)
        time.sleep(down_for_s)
        self.start()
        return True


class Postgres(Service):
    # PostgreSQL refuses to run as root.
    _as_user = {"user": "nobody"} if os.geteuid() == 0 else {}

    @property
    def url(self):
        return f"postgres://fabweb@127.0.0.1:{self.port}/postgres"

    def prepare(self):
        if self._as_user:
            shutil.chown(self.folder, **self._as_user)
        command = [
            program("initdb"),
            "-D",
            self.folder,
            "-U",
            "fabweb",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(command, check=True, capture_output=True, cwd="/", **self._as_user)

    def start(self):
        command = [
            program("postgres"),
            "-D",
            self.folder,
            "-h",
            "127.0.0.1",
            "-p",
            str(self.port),
            "-k",
            "",
            "-F",
        ]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd="/", **self._as_user)
        ready = [program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_until(lambda: subprocess.call(ready) == 0, "PostgreSQL")


class Redis(Service):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=self.folder)
        wait_until(self._answers, "Redis")

    def ask(self, command):
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(command.encode() + b"\r\n")
            return connection.recv(1 << 16).decode()

    def _answers(self):
        with contextlib.suppress(OSError):
            return self.ask("PING") == "+PONG\r\n"
