from django.urls import path

from fabweb.demo import views

app_name = "demo"
urlpatterns = [path("", views.start, name="start")]
