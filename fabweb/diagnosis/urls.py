from django.urls import path

from fabweb.diagnosis import views

app_name = "diagnosis"
urlpatterns = [
    path("jobs/<int:pk>/diagnose/", views.diagnose, name="diagnose"),
    path("jobs/<int:pk>/measure/", views.measure_job, name="measure_job"),
    path("clusters/<int:pk>/measure/", views.measure_cluster, name="measure_cluster"),
]
