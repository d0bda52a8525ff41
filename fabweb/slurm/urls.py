from django.urls import path

from fabweb.slurm import views

app_name = "slurm"
urlpatterns = [
    path("clusters/<int:pk>/slurm/", views.nodes, name="nodes"),
    path("clusters/<int:pk>/slurm/limits/", views.edit, name="limits"),
    path("clusters/<int:pk>/slurm/test-next/", views.test_next_nodes, name="test_next"),
]
