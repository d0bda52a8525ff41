from django.urls import path

from fabweb.paths import views

app_name = "paths"
urlpatterns = [
    path("paths/", views.index, name="index"),
    path("paths/runs/<int:pk>/baseline/", views.make_baseline, name="baseline"),
    path("paths/trust/", views.trust, name="trust"),
    path("paths/trust/<int:pk>/delete/", views.distrust, name="distrust"),
]
