"""From a cluster's row to a Fleet that reaches it, and back to what it pinned and what it spent."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from fabweb.clusters.models import Cluster, HostKey, KeySource
from fabweb.demo.nodes import DemoNodes
from fabweb.home import home_folder
from fabweb.runs.models import Run
from fabweb.slurm.models import BatchJob, JobState, Scheduler
from workers.remote.builtin_ssh import BuiltinSsh
from workers.remote.fleet import Fleet
from workers.remote.host_keys import HostKeys, known_hosts_text
from workers.remote.hosts import parse_host
from workers.remote.openssh import OpenSsh
from workers.remote.transport import Transport
from workers.slurm.fleet import SlurmFleet
from workers.slurm.placement import Booking


@contextlib.contextmanager
def fleet_for(cluster: Cluster, run: Run | None = None) -> Iterator[Fleet]:
    """Enter this outside the event loop, and the Fleet inside it."""
    if cluster.is_demo:
        yield Fleet(DemoNodes(home_folder("demo")), python=DemoNodes.PYTHON)
    elif cluster.uses_slurm:
        with slurm_fleet_for(cluster, run) as fleet:
            yield fleet
    else:
        with _transport(cluster) as transport:
            yield Fleet(transport, python=cluster.python_command, profile=cluster.launch_profile)


@contextlib.contextmanager
def slurm_fleet_for(cluster: Cluster, run: Run | None = None) -> Iterator[SlurmFleet]:
    with _transport(cluster) as transport:
        fleet = SlurmFleet(
            transport,
            cluster.login,
            python=cluster.python_command,
            profile=cluster.launch_profile,
            setup=cluster.slurm_setup,
            booking=_booking(cluster, run) if run else None,
        )
        try:
            yield fleet
        finally:
            if (hold := fleet.placement.hold) and hold.started_at:
                job = BatchJob.record(cluster, run, hold.name, hold.batch, job_id=hold.job_id)
                job.end(time.time() - hold.started_at)


def _booking(cluster: Cluster, run: Run) -> Booking:
    """The job that the run has waited for, or else a short one on those of its nodes that are idle now."""
    if job := run.batch_jobs.filter(state=JobState.RUNNING).first():
        return Booking(job_id=job.job_id)
    scheduler = Scheduler.of(cluster)
    return Booking(
        nodes=list(run.nodes.values_list("name", flat=True)),
        minutes=scheduler.time_limit_minutes,
        budget_gpu_hours=scheduler.gpu_hours_left,
    )


@contextlib.contextmanager
def _transport(cluster: Cluster) -> Iterator[Transport]:
    host_keys = HostKeys(known_hosts_text(dict(cluster.host_keys.exclude(key="").values_list("name", "key"))))
    jump = parse_host(cluster.jump_host) if cluster.jump_host else None
    try:
        if cluster.key_source == KeySource.OPENSSH:
            config = Path(cluster.ssh_config).expanduser() if cluster.ssh_config else None
            yield OpenSsh(host_keys=host_keys, config=config, jump=jump, detached=True)
        else:
            yield BuiltinSsh(private_key=cluster.private_key(), host_keys=host_keys, jump=jump)
    finally:
        pins = [HostKey(cluster=cluster, name=name, key=key) for name, key in host_keys.learned.items()]
        HostKey.objects.bulk_create(pins, ignore_conflicts=True)
        for name, key in host_keys.changed.items():
            cluster.host_keys.update_or_create(name=name, defaults={"offered_key": key})
