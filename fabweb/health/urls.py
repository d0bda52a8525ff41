from django.urls import path

from fabweb.health import views

app_name = "health"
urlpatterns = [
    path("clusters/<int:pk>/check/", views.check_cluster, name="check"),
    path("clusters/<int:pk>/findings/", views.findings, name="findings"),
    path("clusters/<int:pk>/topology/", views.topology, name="topology"),
    path("clusters/<int:pk>/types/", views.node_types, name="types"),
    path("clusters/<int:cluster_pk>/types/new/", views.edit_node_type, name="new_type"),
    path("clusters/<int:cluster_pk>/types/<int:pk>/", views.edit_node_type, name="edit_type"),
    path("clusters/<int:cluster_pk>/types/<int:pk>/delete/", views.delete_node_type, name="delete_type"),
    path("clusters/<int:pk>/probe-settings/", views.probe_settings, name="settings"),
    path("nodes/<int:pk>/check/", views.check_node, name="check_node"),
    path("probes/<int:pk>/", views.probe, name="probe"),
    path("findings/<int:pk>/silence/", views.silence, name="silence"),
    path("findings/<int:pk>/unsilence/", views.unsilence, name="unsilence"),
]
