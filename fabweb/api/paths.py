"""What path tests are held to, and between which clusters they may run. They start like any run."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Router, Schema, Status
from ninja.orm import create_schema
from ninja.pagination import paginate

from fabweb.api.auth import ADMIN, OPERATOR
from fabweb.api.form_bridge import checked
from fabweb.paths.forms import TrustForm
from fabweb.paths.kinds import PATH
from fabweb.paths.models import Baseline, Trust
from fabweb.paths.store import make_baseline
from fabweb.runs.models import Run

router = Router(tags=["paths"])
BaselineOut: Any = create_schema(Baseline, name="PathBaseline")
TrustOut: Any = create_schema(Trust)


class TrustIn(Schema):
    first: int
    second: int


@router.get("/path-baselines", response=list[BaselineOut])
@paginate
def list_path_baselines(request: HttpRequest) -> QuerySet[Baseline]:
    return Baseline.objects.all()


@router.put("/runs/{int:id}/path-baseline", response={204: None}, auth=OPERATOR)
def make_path_baseline(request: HttpRequest, id: int) -> Any:
    make_baseline(get_object_or_404(Run, pk=id, kind=PATH))
    return Status(204, None)


@router.get("/trusted-pairs", response=list[TrustOut])
@paginate
def list_trusted_pairs(request: HttpRequest) -> QuerySet[Trust]:
    return Trust.objects.order_by("pk")


@router.post("/trusted-pairs", response={204: None}, auth=ADMIN)
def trust_pair(request: HttpRequest, body: TrustIn) -> Any:
    checked(TrustForm(body.dict())).save()
    return Status(204, None)


@router.delete("/trusted-pairs/{int:id}", response={204: None}, auth=ADMIN)
def distrust_pair(request: HttpRequest, id: int) -> Any:
    get_object_or_404(Trust, pk=id).delete()
    return Status(204, None)
