from django.urls import URLPattern

app_name = "slurm"
urlpatterns: list[URLPattern] = []
