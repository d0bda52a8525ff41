from django.urls import path

from fabweb.alerts import views

app_name = "alerts"
urlpatterns = [
    path("alerts/", views.channel_list, name="list"),
    path("alerts/new/", views.edit, name="new"),
    path("alerts/<int:pk>/edit/", views.edit, name="edit"),
    path("alerts/<int:pk>/test/", views.test, name="test"),
    path("alerts/<int:pk>/delete/", views.delete, name="delete"),
]
