from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from fabweb.accounts.access import signed_in
from fabweb.demo.tour import start_tour


@require_POST
def start(request: HttpRequest) -> HttpResponse:
    return redirect(start_tour(signed_in(request)))
