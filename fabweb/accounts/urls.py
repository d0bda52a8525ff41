from django.contrib.auth.views import LogoutView
from django.urls import path

from fabweb.accounts import views
from fabweb.accounts.access import requires
from fabweb.accounts.models import Role

app_name = "accounts"
urlpatterns = [
    path("login/", views.LoginView.as_view(), name="login"),
    path("logout/", requires(Role.VIEWER)(LogoutView.as_view()), name="logout"),
    path("setup/<str:token>/", views.setup, name="setup"),
]
