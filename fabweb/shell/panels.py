from typing import Any

from django.http import HttpRequest

from fabweb.shell.pulse import silent_roles, silent_sites
from fabweb.shell.slots import add_navigation, panel

add_navigation("Overview", "home", order=0)
add_navigation("Clusters", "clusters:list", order=10)
add_navigation("Jobs", "jobs:list", order=20)
add_navigation("Runs", "runs:list", order=30)


@panel("banner", "shell/silent_roles.html")
def silent(request: HttpRequest, subject: None) -> dict[str, Any] | None:
    return {"silent": roles} if (roles := silent_roles()) else None


@panel("banner", "shell/silent_sites.html")
def unserved(request: HttpRequest, subject: None) -> dict[str, Any] | None:
    return {"sites": sites} if (sites := silent_sites()) else None
