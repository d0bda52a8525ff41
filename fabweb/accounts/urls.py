from django.contrib.auth.views import LogoutView
from django.urls import path

from fabweb.accounts import people_views, sso, views
from fabweb.accounts.access import requires
from fabweb.accounts.models import Role

app_name = "accounts"
urlpatterns = [
    path("", requires(Role.VIEWER)(views.PasswordChangeView.as_view()), name="account"),
    path("login/", views.LoginView.as_view(), name="login"),
    path("logout/", requires(Role.VIEWER)(LogoutView.as_view()), name="logout"),
    path("setup/<str:token>/", views.setup, name="setup"),
    path("join/<str:token>/", views.join, name="join"),
    path("reset/", views.reset, name="reset"),
    path("reset/<str:uidb64>/<str:token>/", views.PasswordResetConfirmView.as_view(), name="reset_confirm"),
    path("oidc/", sso.oidc_start, name="oidc"),
    path("oidc/callback/", sso.oidc_callback, name="oidc_callback"),
    path("people/", people_views.people, name="people"),
    path("people/<int:pk>/", people_views.person, name="person"),
    path("invitations/<int:pk>/withdraw/", people_views.withdraw_invitation, name="withdraw"),
]
