from django.urls import path

from fabweb.watch import views

app_name = "watch"
urlpatterns = [
    path("jobs/<int:pk>/watch/", views.live, name="live"),
    path("jobs/<int:pk>/watch/poll/", views.poll, name="poll"),
    path("jobs/<int:pk>/watch/accept/", views.accept, name="accept"),
]
