"""The pages on which people make and revoke their own tokens."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from fabweb.accounts.access import requires, signed_in
from fabweb.accounts.models import Role
from fabweb.api.forms import TokenForm
from fabweb.api.models import Token
from fabweb.tokens import digest, new_token


@requires(Role.VIEWER)
def tokens(request: HttpRequest) -> HttpResponse:
    user, secret = signed_in(request), None
    form = TokenForm(request.POST or None, instance=Token(user=user))
    if form.is_valid():
        secret = new_token("fabweb_")
        form.instance.digest = digest(secret)
        form.save()
        form = TokenForm(instance=Token(user=user))
    return render(request, "api/tokens.html", {"form": form, "secret": secret, "tokens": user.tokens.all()})


@requires(Role.VIEWER)
@require_POST
def revoke(request: HttpRequest, pk: int) -> HttpResponse:
    get_object_or_404(Token, pk=pk, user=request.user).delete()
    return redirect("api:tokens")
