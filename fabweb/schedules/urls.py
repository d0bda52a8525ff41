from django.urls import path

from fabweb.schedules import views

app_name = "schedules"
urlpatterns = [
    path("schedules/", views.schedule_list, name="list"),
    path("schedules/new/", views.edit, name="new"),
    path("schedules/<int:pk>/", views.detail, name="detail"),
    path("schedules/<int:pk>/edit/", views.edit, name="edit"),
    path("schedules/<int:pk>/run/", views.run_now, name="run"),
    path("schedules/<int:pk>/delete/", views.delete, name="delete"),
]
