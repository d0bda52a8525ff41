from django.contrib.auth.decorators import login_not_required
from django.urls import URLPattern, path

from fabweb.api import metrics, views
from fabweb.api.v1 import api

_patterns, _, _namespace = api.urls
for _pattern in _patterns:
    # These check a token in place of a session. Only the description is open to all, and its page to users.
    if isinstance(_pattern, URLPattern) and _pattern.name not in ("openapi-view", "api-root"):
        login_not_required(_pattern.callback)

api_v1 = path("api/v1/", (_patterns, "ninja", _namespace))

app_name = "api"
urlpatterns = [
    path("metrics", metrics.metrics, name="metrics"),
    path("accounts/tokens/", views.tokens, name="tokens"),
    path("accounts/tokens/<int:pk>/revoke/", views.revoke, name="revoke"),
]
