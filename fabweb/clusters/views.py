from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from fabweb.accounts.access import requires, signed_in
from fabweb.accounts.models import Role
from fabweb.clusters.forms import ClusterForm
from fabweb.clusters.models import Cluster, HostKey, Node
from fabweb.runs.lifecycle import submit
from fabweb.shell.paging import page_of
from workers.remote.host_keys import known_hosts_name


def cluster_list(request: HttpRequest) -> HttpResponse:
    clusters = Cluster.objects.annotate(node_count=Count("nodes", filter=Q(nodes__is_active=True)))
    return render(request, "clusters/list.html", {"clusters": clusters.order_by("name")})


def detail(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    context = {
        "cluster": cluster,
        "page": page_of(request, cluster.active_nodes(), size=100),
        "changed_keys": cluster.host_keys.exclude(offered_key=""),
        "jobs": cluster.jobs.all()[:20],
        "runs": cluster.runs.for_listing()[:8],
        "was_reached": cluster.is_demo or cluster.runs.filter(nodes__state="done").exists(),
    }
    return render(request, "clusters/detail.html", context)


def node_detail(request: HttpRequest, cluster_pk: int, pk: int) -> HttpResponse:
    node = get_object_or_404(Node.objects.select_related("cluster"), cluster=cluster_pk, pk=pk)
    context = {
        "node": node,
        "host_key": node.cluster.host_keys.filter(name=known_hosts_name(node.name, node.host.port)).first(),
        "runs": node.cluster.runs.filter(nodes__node=node).for_listing()[:10],
    }
    return render(request, "clusters/node.html", context)


@requires(Role.ADMIN)
@sensitive_post_parameters("private_key", "passphrase")
def edit(request: HttpRequest, pk: int | None = None) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk) if pk else None
    form = ClusterForm(request.POST or None, instance=cluster)
    if form.is_valid():
        return redirect(form.save())
    return render(request, "clusters/form.html", {"form": form, "cluster": cluster})


@requires(Role.ADMIN)
def delete(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    if request.method == "POST":
        cluster.delete()
        messages.success(request, f"{cluster.name} was deleted.")
        return redirect("clusters:list")
    consequence = "Its key, nodes and their health history go too. Its jobs and runs are kept."
    return render(request, "shell/confirm_delete.html", {"subject": cluster, "consequence": consequence})


@require_POST
def test_connection(request: HttpRequest, pk: int) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk)
    return redirect(
        submit("connection", cluster=cluster, nodes=cluster.active_nodes(), user=signed_in(request))
    )


@requires(Role.ADMIN)
@require_POST
def accept_host_key(request: HttpRequest, cluster_pk: int, pk: int) -> HttpResponse:
    pin = get_object_or_404(HostKey, cluster=cluster_pk, pk=pk)
    # The admin accepts the key that they saw, not whichever has been offered since.
    if pin.offered_key and request.POST.get("fingerprint") == pin.offered_fingerprint:
        pin.key, pin.offered_key, pin.pinned_at = pin.offered_key, "", timezone.now()
        pin.save()
        messages.success(request, f"The new host key of {pin.name} is pinned.")
    else:
        messages.error(
            request, f"{pin.name} now offers another key than the one you saw. Nothing was changed."
        )
    return redirect(pin.cluster)
