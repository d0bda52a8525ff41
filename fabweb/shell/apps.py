from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class ShellConfig(AppConfig):
    name = "fabweb.shell"

    def ready(self) -> None:
        autodiscover_modules("kinds", "panels")
