"""Closed by default: reading needs a signed-in user, and changing anything needs an operator."""

from collections.abc import Callable
from typing import Any, TypeVar

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase

from fabweb.accounts.models import Role, User

V = TypeVar("V", bound=Callable[..., Any])


def requires(role: Role) -> Callable[[V], V]:
    """Set the least role for every method of a view, in place of the default."""

    def mark(view: V) -> V:
        view.required_role = role  # type: ignore[attr-defined]
        return view

    return mark


def signed_in(request: HttpRequest) -> User:
    assert isinstance(request.user, User)
    return request.user


class AccessMiddleware(LoginRequiredMiddleware):
    def process_view(
        self, request: HttpRequest, view_func: Any, view_args: Any, view_kwargs: Any
    ) -> HttpResponseBase | None:
        if not getattr(view_func, "login_required", True):
            return None
        if not request.user.is_authenticated:
            return self.handle_no_permission(request, view_func)
        default = Role.VIEWER if request.method in ("GET", "HEAD") else Role.OPERATOR
        role = getattr(view_func, "required_role", default)
        if not signed_in(request).has_role(role):
            raise PermissionDenied(f"This needs the {role.value} role.")
        return None
