from django.urls import path

from fabweb.incidents import views

app_name = "incidents"
urlpatterns = [
    path("incidents/", views.incident_list, name="list"),
    path("incidents/new/", views.edit, name="new"),
    path("incidents/attach/", views.act_on_run, {"action": "attach"}, name="attach"),
    path("incidents/detach/", views.act_on_run, {"action": "detach"}, name="detach"),
    path("incidents/verify/", views.act_on_run, {"action": "verify_fix"}, name="verify"),
    path("incidents/<int:pk>/", views.detail, name="detail"),
    path("incidents/<int:pk>/progress/", views.progress, name="progress"),
    path("incidents/<int:pk>/edit/", views.edit, name="edit"),
    path("incidents/<int:pk>/comment/", views.comment, name="comment"),
    path("incidents/<int:pk>/status/", views.status, name="status"),
    path("incidents/<int:pk>/post-mortem.md", views.download_post_mortem, name="post_mortem"),
]
