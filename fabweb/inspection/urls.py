from django.urls import path

from fabweb.inspection import views

app_name = "inspection"
urlpatterns = [path("inspect/", views.paste, name="paste")]
