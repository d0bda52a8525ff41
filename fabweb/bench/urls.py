from django.urls import path

from fabweb.bench import views

app_name = "bench"
urlpatterns = [
    path("clusters/<int:cluster_id>/benchmarks/", views.history, name="history"),
    path("clusters/<int:cluster_id>/benchmarks/new/", views.start_benchmark, name="new"),
    path("clusters/<int:cluster_id>/benchmarks/import/", views.import_output, name="import"),
    path("clusters/<int:cluster_id>/accept/", views.start_acceptance, name="accept"),
    path("runs/<int:run_id>/baseline/pin/", views.pin, name="pin"),
    path("runs/<int:run_id>/baseline/unpin/", views.unpin, name="unpin"),
]
