"""A running server, used as a script uses it."""

import re
import time
import uuid

import requests

from tests.lab.processes import wait_until
from tests.lab.server import PASSWORD, USERNAME

ACTIVE = ("queued", "running")


def submit_form(session, url, **fields):
    session.get(url).raise_for_status()
    response = session.post(url, fields | {"csrfmiddlewaretoken": session.cookies["fabweb_csrf"]})
    response.raise_for_status()
    return response


def signed_in(server):
    """A browser's session, as the first admin, who is made if need be."""
    session = requests.Session()
    if "/setup/" in server.console() and "password1" in session.get(server.setup_url).text:
        url, fields = server.setup_url, {"password1": PASSWORD, "password2": PASSWORD}
    else:
        url, fields = f"{server.url}/accounts/login/", {"password": PASSWORD}
    submit_form(session, url, username=USERNAME, **fields)
    return session


class Api:
    """It asks again while the server is down, and its idempotency keys make that safe."""

    def __init__(self, server):
        self.server = server
        self.session = signed_in(server)
        page = submit_form(self.session, f"{server.url}/accounts/tokens/", name="lab", role="admin")
        self.token = re.search(r"<pre[^>]*>(?:<code>)?(fabweb_[\w-]+)", page.text)[1]

    def request(self, method, path, **options):
        headers = {"Authorization": f"Bearer {self.token}", "Idempotency-Key": uuid.uuid4().hex}
        give_up_at = time.monotonic() + 120
        while True:
            try:
                url = f"{self.server.url}/api/v1{path}"
                response = requests.request(method, url, headers=headers, timeout=60, **options)
                if response.status_code != 503:
                    return response
            except requests.RequestException:
                pass
            assert time.monotonic() < give_up_at, f"{path} does not answer"
            time.sleep(0.3)

    def call(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.ok, f"{path}: {response.status_code} {response.text}"
        return response.json()

    def get(self, path):
        return self.call("GET", path)

    def items(self, path):
        found = []
        while True:
            page = self.call("GET", path, params={"offset": len(found)})
            found += page["items"]
            if len(found) >= page["count"]:
                return found

    def post(self, path, **body):
        return self.call("POST", path, json=body)

    def register(self, lab, name="lab", **fields):
        key = {"key_source": "pasted", "private_key": lab.key.private}
        return self.post("/clusters", **{"name": name, "hosts": lab.hosts_text} | key | fields)["id"]

    def start(self, kind, **body):
        return self.post("/runs", kind=kind, **body)["id"]

    def upload(self, content, name="traces.zip"):
        return self.call("POST", "/runs/upload", params={"name": name}, data=content)["id"]

    def await_run(self, number, timeout_s=240):
        def ended():
            run = self.get(f"/runs/{number}")
            return time.sleep(0.2) if run["state"] in ACTIVE else run

        return wait_until(ended, f"run {number}", timeout_s)
