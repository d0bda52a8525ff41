from typing import Any

from django.contrib.auth import login
from django.contrib.auth import views as auth_views
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from fabweb.accounts import first_admin
from fabweb.accounts.forms import NewUserForm
from fabweb.accounts.models import Role, User
from fabweb.shell.models import Installation


class LoginView(auth_views.LoginView):
    template_name = "accounts/login.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(has_users=User.objects.exists(), **kwargs)


@login_not_required
@transaction.atomic
def setup(request: HttpRequest, token: str) -> HttpResponse:
    Installation.objects.select_for_update().first()  # two people with the link make one admin
    if not first_admin.is_usable(token):
        return render(request, "accounts/link_used.html", status=404)
    form = NewUserForm(request.POST or None, instance=User(role=Role.ADMIN))
    if form.is_valid():
        login(request, form.save())
        return redirect("home")
    return render(request, "accounts/setup.html", {"form": form})
