"""Real OpenSSH servers as the nodes of a cluster."""

import contextlib
import getpass
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from tests.lab.network import INTERFACE, Network
from tests.lab.processes import free_port, is_alive, kill_tree, wait_until
from tests.lab.requirements import program
from workers.remote.builtin_ssh import BuiltinSsh
from workers.remote.fleet import Fleet
from workers.remote.host_keys import HostKeys
from workers.remote.hosts import Host
from workers.remote.keys import generate_key


def write_secret(path, text):
    path.touch(mode=0o600)
    path.write_text(text)


class LabNode:
    """`home` is its HOME and working folder, which stands for a local disk; `bin` is first on its PATH."""

    def __init__(self, lab, index, address, port):
        self.lab = lab
        self.index = index
        self.address = address
        self.port = port
        self.hostname = f"node{index + 1:02}"  # its own only in a namespace lab
        self.host = Host(address, lab.user, port)
        self.folder = lab.folder / self.hostname
        self.home = self.folder / "home"
        self.bin = self.folder / "bin"
        self.home.mkdir(parents=True)
        self.bin.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "PATH": f"{self.bin}:{Path(sys.executable).parent}:/usr/bin:/bin:/usr/sbin:/sbin",
            "GLOO_SOCKET_IFNAME": INTERFACE if lab.network else "lo",
            "FABWEB_LAB_NODE": str(self.folder),
        }
        self.cpus = None  # set to "0", say, and restart, to pin the node
        self.sshd_options = []
        self._sshd = None
        self.replace_host_key()

    def replace_host_key(self):
        write_secret(self.folder / "host_key", generate_key().private)

    def add_tool(self, name, shell_script):
        (self.bin / name).write_text(f"#!/bin/sh\n{shell_script}\n")
        (self.bin / name).chmod(0o755)

    def command(self, arguments):
        """The command line that runs `arguments` on this node without SSH."""
        prefix = ["taskset", "-c", self.cpus] if self.cpus else []
        if self.lab.network:
            # A private /etc/hosts lets the nodes find each other by name.
            setup = f'hostname {self.hostname} && mount --bind "$0" /etc/hosts && exec "$@"'
            prefix += [*self.lab.network.prefix(self.index), "unshare", "--uts", "sh", "-c", setup]
            prefix.append(str(self.lab.folder / "hosts"))
        return [*prefix, *map(str, arguments)]

    def popen(self, arguments, env=None, **options):
        """Start a process on this node, as a user's job would be. The lab ends it when it closes."""
        process = subprocess.Popen(
            self.command(arguments), cwd=self.home, env=self.environment | (env or {}), **options
        )
        self.lab.started.append(process)
        return process

    def start(self, wait=True):
        exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in self.environment.items())
        login = self.folder / "login"
        login.write_text(f'export {exports}\ncd && exec bash --norc -c "$SSH_ORIGINAL_COMMAND"\n')
        settings = [
            *self.sshd_options,
            f"ListenAddress {self.address}:{self.port}",
            f"HostKey {self.folder / 'host_key'}",
            f"AuthorizedKeysFile {self.lab.authorized_keys}",
            f"ForceCommand exec /bin/sh {login}",
            f"SetEnv HOME={self.home}",  # keeps the tester's own shell start-up files out
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        (self.folder / "sshd_config").write_text("\n".join(settings) + "\n")
        with open(self.folder / "sshd.log", "w") as log:
            arguments = [program("sshd"), "-D", "-e", "-f", self.folder / "sshd_config"]
            self._sshd = subprocess.Popen(self.command(arguments), stdin=subprocess.DEVNULL, stderr=log)
        if wait:
            self.wait_until_listening()

    def wait_until_listening(self):
        wait_until(lambda: "Server listening" in self.log() or self._sshd.poll() is not None, "sshd")
        assert self._sshd.poll() is None, self.log()

    def log(self):
        return (self.folder / "sshd.log").read_text()

    def stop(self):
        """As a node dies: its sessions go with it."""
        if self._sshd:
            kill_tree(self._sshd)

    def cut_connections(self):
        """Kills the sshd of each session, and not what that had started. Gives how many there were."""
        cut = 0
        for session in psutil.Process(self._sshd.pid).children():
            with contextlib.suppress(psutil.Error):
                for process in (session, *session.children(recursive=True)):
                    if process.name().startswith("sshd"):
                        process.kill()
                cut += 1
        return cut

    def restart(self):
        self.stop()
        self.start()

    def processes(self):
        """Everything alive that was started on this node, orphans too."""
        return _processes_under({str(self.folder)})


def _processes_under(folders):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("FABWEB_LAB_NODE") in folders and is_alive(process.pid):
                found.append(process)
    return found


class Lab:
    """`with Lab(folder, 4) as lab`. With `namespaces=True` the block runs on the lab's own network."""

    def __init__(self, folder, size, namespaces=False):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.user = getpass.getuser()
        self.key = generate_key()
        self.identity = self.folder / "identity"
        self.known_hosts = self.folder / "known_hosts"
        self.authorized_keys = self.folder / "authorized_keys"
        write_secret(self.identity, self.key.private)
        self.authorize(self.key.public)
        self.network = None
        self.nodes = []
        self.started = []
        self._size = size
        self._namespaces = namespaces

    def __enter__(self):
        program("sshd")
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # root's sshd will not start without it
        with contextlib.ExitStack() as stack:
            if self._namespaces:
                self.network = Network()
                stack.callback(self.network.close)
                stack.enter_context(self.network.inside())
            stack.callback(self._stop)
            self.nodes = [self._make_node(index) for index in range(self._size)]
            names = "".join(f"{node.address} {node.hostname}\n" for node in self.nodes)
            (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
            for node in self.nodes:
                node.start(wait=False)
            for node in self.nodes:
                node.wait_until_listening()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @property
    def hosts(self):
        return [node.host for node in self.nodes]

    @property
    def hosts_text(self):
        return ",".join(map(str, self.hosts))

    @property
    def cli_arguments(self):
        return [
            "--hosts",
            self.hosts_text,
            "--identity",
            str(self.identity),
            "--known-hosts",
            str(self.known_hosts),
        ]

    def processes(self):
        return _processes_under({str(node.folder) for node in self.nodes})

    def authorize(self, public_key):
        with self.authorized_keys.open("a") as file:
            file.write(public_key + "\n")

    def fleet(self, **options):
        return Fleet(BuiltinSsh(private_key=self.key.private, host_keys=HostKeys()), **options)

    def _make_node(self, index):
        if self.network:
            return LabNode(self, index, self.network.address(self.network.add_node()), 22)
        address = f"127.0.{1 + index // 250}.{1 + index % 250}"
        return LabNode(self, index, address, free_port(address))

    def _stop(self):
        for process in self.started:
            kill_tree(process)
        for node in self.nodes:
            node.stop()
