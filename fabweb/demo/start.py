"""Registers the demo's cluster and job, and submits its run."""

from django.db import transaction

from fabweb.accounts.models import User
from fabweb.clusters.models import Cluster
from fabweb.jobs.models import Job
from fabweb.runs.lifecycle import submit
from fabweb.runs.models import DEFAULT_QUEUE, Run
from workers.remote.hosts import parse_hosts


@transaction.atomic
def start_demo(user: User | None = None, queue: str = DEFAULT_QUEUE) -> Run:
    cluster, _ = Cluster.objects.get_or_create(is_demo=True, defaults={"name": "Demo (this machine)"})
    cluster.set_nodes(parse_hosts("demo[1-4]"))
    job, _ = Job.objects.get_or_create(
        cluster=cluster, name="Demo job", defaults={"trace_pattern": "~/traces/*.json.gz"}
    )
    return submit(
        "demo", job=job, nodes=job.placement(), params=job.collection_params(), user=user, queue=queue
    )
