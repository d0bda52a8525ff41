from django.urls import path

from fabweb.runs import views

app_name = "runs"
urlpatterns = [
    path("", views.run_list, name="list"),
    path("<int:pk>/", views.detail, name="detail"),
    path("<int:pk>/progress/", views.progress, name="progress"),
    path("<int:pk>/cancel/", views.cancel, name="cancel"),
    path("<int:pk>/repeat/", views.repeat, name="repeat"),
    path("<int:pk>/delete/", views.delete, name="delete"),
    path("<int:pk>/files/", views.files, name="files"),
    path("<int:run_pk>/files/<int:pk>/", views.artifact, name="artifact"),
]
