from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from fabweb.clusters.models import Cluster
from fabweb.runs.models import Run
from fabweb.shell.models import Installation


def home(request: HttpRequest) -> HttpResponse:
    runs = list(Run.objects.for_listing()[:10])
    return render(request, "shell/home.html", {"runs": runs, "has_clusters": Cluster.objects.exists()})


@login_not_required
def healthz(request: HttpRequest) -> HttpResponse:
    try:
        Installation.objects.exists()
    except DatabaseError:
        return HttpResponse("The database does not answer.\n", status=503, content_type="text/plain")
    return HttpResponse("ok\n", content_type="text/plain")
