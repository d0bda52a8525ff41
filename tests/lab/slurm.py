"""A real Slurm cluster: sshd and slurmctld on a login node, and slurmd alone on each compute node.

Its configuration, sockets and ports are all its own, so it runs beside a machine's real Slurm. Its GPUs are
only entries in gres.conf: Slurm counts and allocates them, and nothing can compute on them.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.lab.cluster import Lab, LabNode, write_secret
from tests.lab.processes import kill_tree, wait_until
from tests.lab.requirements import program

GPUS_PER_NODE = 2
OTHER_USER = "nobody"


class ComputeNode(LabNode):
    """`start`, `stop` and `restart` act on its slurmd. `home` is a disk that only its own jobs know of."""

    def start(self, wait=True):
        # A step inherits the login node's environment, and this gives it the node's own tools and disk.
        exports = "".join(f"export {name}={value}\n" for name, value in self.environment.items())
        (self.folder / "exports").write_text(exports)
        with open(self.folder / "slurmd.log", "w") as log:
            self._slurmd = self.popen(
                [program("slurmd"), "-D", "-N", self.hostname],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_listening(self):
        wait_until(lambda: "slurmd started" in self.log() or self._slurmd.poll() is not None, "slurmd")
        assert self._slurmd.poll() is None, self.log()

    def log(self):
        return (self.folder / "slurmd.log").read_text()

    def stop(self):
        """As a node dies: its jobs go with it."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        for process in psutil.process_iter(["name"]):
            # slurmstepd overwrites its environment with its title, and is known by its folder instead.
            with contextlib.suppress(psutil.Error):
                if process.info["name"] == "slurmstepd" and Path(process.cwd()).is_relative_to(self.folder):
                    process.kill()


class LoginNode(LabNode):
    def drop_connections(self):
        """As a network fault does: what the sessions started is left to notice."""
        for session in psutil.Process(self._sshd.pid).children():
            session.kill()


class SlurmLab(Lab):
    """`with SlurmLab(folder, 4) as lab`: node01 to node04 in `lab.nodes`, and `lab.login`. Needs root.

    Partition "train" (the default) holds all nodes and "debug" the last. Each switch has two nodes.
    """

    def __init__(self, folder, size=4, settings=()):
        super().__init__(folder, size + 1, namespaces=True)
        self.shared = self.folder / "shared"  # stands for the shared file system
        self.shared.mkdir()
        self._names = [f"node{number:02}" for number in range(1, size + 1)]
        self._settings = settings
        self.login = None

    def __enter__(self):
        for name in ("slurmctld", "slurmd", "srun", "munged"):
            program(name)
        # Short enough for a socket's name, and open to the other user.
        self._runtime = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
        self._runtime.chmod(0o755)
        self.config = self._runtime / "slurm.conf"
        super().__enter__()
        try:
            *self.nodes, self.login = self.nodes
            idle = f"idle {len(self.nodes)}"
            wait_until(lambda: self.run("sinfo -h -p train -o '%t %D'", check=False) == idle, "the nodes")
        except BaseException:
            print((self._runtime / "slurmctld.log").read_text(), self.nodes[0].log())
            self.__exit__()
            raise
        return self

    @property
    def hosts_text(self):
        return ",".join(self._names)

    @property
    def cli_arguments(self):
        """For a command that is started on the login node."""
        return ["--slurm", "--hosts", self.hosts_text]

    def run(self, command, check=True):
        """What a shell line prints on the login node."""
        process = self.login.popen(["sh", "-c", command], stdout=-1, stderr=-1, text=True)
        output, errors = process.communicate(timeout=120)
        assert not (check and process.returncode), errors
        return output.strip()

    def sbatch(self, script, *options, user=None):
        """Submit a shell script, and give the job's id. By default it logs to `shared`/slurm-ID.out."""
        where = [f"--uid={user}", "--chdir=/", "--output=/dev/null"] if user else [f"--chdir={self.shared}"]
        return self.run(shlex.join(["sbatch", "--parsable", *where, *map(str, options), "--wrap", script]))

    def job_state(self, job_id):
        return self.run(f"squeue -h -t all -j {job_id} -o %T")

    def await_job(self, job_id, state="RUNNING"):
        wait_until(lambda: self.job_state(job_id) == state, f"job {job_id} to be {state}")
        return job_id

    def occupy(self, nodes, user=None):
        """A job that holds these nodes until it is cancelled, and is running when this returns."""
        return self.await_job(self.sbatch("sleep 600", "--exclusive", f"--nodelist={nodes}", user=user))

    def requeue(self, job_id, avoiding):
        """Start the job's next attempt at once, on other nodes than these."""
        self.run(f"scontrol requeue {job_id}")
        self.await_job(job_id, "PENDING")
        self.run(f"scontrol update JobId={job_id} ExcNodeList={avoiding} StartTime=now")
        self.await_job(job_id)

    def _make_node(self, index):
        address = self.network.address(self.network.add_node())
        is_login = index == len(self._names)
        node = (LoginNode if is_login else ComputeNode)(self, index, address, 22)
        node.environment["SLURM_CONF"] = str(self.config)
        if is_login:
            node.hostname = "login"
            (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
            self._start_controller(node)
        return node

    def _start_controller(self, login):
        runtime = self._runtime
        write_secret(runtime / "munge.key", os.urandom(64).hex())
        munge = [f"--{name}-file={runtime}/munge.{name}" for name in ("key", "pid", "seed")]
        login.popen([program("munged"), "-F", "--force", f"--socket={runtime}/munge", *munge], stderr=-3)
        wait_until((runtime / "munge").exists, "munged")
        self._configure(login)
        with open(runtime / "slurmctld.log", "w") as log:
            controller = login.popen([program("slurmctld"), "-D", "-i"], stdout=log, stderr=log)
        wait_until(lambda: "Running as primary" in self.controller_log() or controller.poll(), "slurmctld")
        assert controller.poll() is None, self.controller_log()

    def controller_log(self):
        return (self._runtime / "slurmctld.log").read_text()

    def _configure(self, login):
        runtime, names = self._runtime, self._names
        prolog = runtime / "task-prolog"
        prolog.write_text(f'#!/bin/sh\ncat "{self.folder}/$SLURMD_NODENAME/exports" 2>/dev/null\nexit 0\n')
        prolog.chmod(0o755)
        for index in range(GPUS_PER_NODE):
            (runtime / f"gpu{index}").symlink_to("/dev/null")
        (runtime / "gres.conf").write_text(f"Name=gpu Type=lab File={runtime}/gpu[0-{GPUS_PER_NODE - 1}]\n")
        # slurmd wants a plugin though nothing here uses it, and this one then touches no cgroup.
        (runtime / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        leaves = [f"leaf{number + 1}" for number in range((len(names) + 1) // 2)]
        switches = [
            f"SwitchName={leaf} Nodes={','.join(names[2 * i :][:2])}" for i, leaf in enumerate(leaves)
        ]
        spine = f"SwitchName=spine Switches={','.join(leaves)}"
        (runtime / "topology.conf").write_text("\n".join([*switches, spine, ""]))
        lines = [
            "ClusterName=lab",
            f"SlurmctldHost=login({login.address})",
            "SlurmUser=root",
            f"AuthInfo=socket={runtime}/munge",
            f"StateSaveLocation={runtime}/state",
            f"SlurmdSpoolDir={runtime}/spool-%n",
            f"SlurmctldPidFile={runtime}/slurmctld.pid",
            f"SlurmdPidFile={runtime}/%n.pid",
            f"SlurmdLogFile={self.folder}/%n/steps.log",
            f"TaskProlog={prolog}",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "MpiDefault=none",
            "MailProg=/bin/true",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=CR_Core",
            "GresTypes=gpu",
            "TopologyPlugin=topology/tree",
            "SlurmdParameters=config_overrides",
            "ReturnToService=2",
            "KillWait=2",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1",
            *self._settings,
            *(
                f"NodeName={name} NodeAddr={self.network.address(index)} CPUs=2 RealMemory=4000"
                f" Gres=gpu:lab:{GPUS_PER_NODE}"
                for index, name in enumerate(names)
            ),
            f"PartitionName=train Nodes={self.hosts_text} Default=YES MaxTime=1-00:00:00",
            f"PartitionName=debug Nodes={names[-1]} MaxTime=30",
        ]
        self.config.write_text("\n".join(lines) + "\n")

    def _stop(self):
        for node in filter(None, [*self.nodes, self.login]):
            node.stop()
        for process in self.started:
            kill_tree(process)
        for process in self.login.processes() if self.login else []:
            with contextlib.suppress(psutil.Error):
                process.kill()
        shutil.rmtree(self._runtime, ignore_errors=True)
