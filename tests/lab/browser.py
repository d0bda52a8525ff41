"""The dashboard in Chromium, driven by its labels as a person would drive it."""

import contextlib

from playwright.sync_api import sync_playwright

from tests.lab.requirements import program
from tests.lab.server import PASSWORD, USERNAME

RUN_TIMEOUT_MS = 240_000
_LEADS_TO_A_PAGE = """control => control.href
    ? !/download|[.](html|json|md|py)\\b/.test(control.href)
    : control.type === "submit" && control.form?.checkValidity() && control.name !== "download" """
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Dashboard:
    def __init__(self, page, server):
        self.page = page
        self.server = server
        self.errors = []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))

    def open(self, path):
        self.page.goto(self.server.url + path)

    def press(self, label):
        """A button or a link."""
        button = self.page.get_by_role("button", name=label, exact=True)
        control = button.or_(self.page.get_by_role("link", name=label, exact=True)).first
        with (
            self.page.expect_navigation() if control.evaluate(_LEADS_TO_A_PAGE) else contextlib.nullcontext()
        ):
            control.click()

    def fill(self, fields):
        for label, value in fields.items():
            self.page.get_by_label(label, exact=True).fill(str(value))

    def text(self):
        return self.page.locator("main").inner_text()

    def create_admin(self):
        self.page.goto(self.server.setup_url)
        self.fill({"Username": USERNAME, "Password": PASSWORD, "Password confirmation": PASSWORD})
        self.press("Create account")

    def sign_in(self, username=USERNAME, password=PASSWORD):
        self.open("/accounts/login/")
        self.fill({"Username": username, "Password": password})
        self.press("Sign in")

    def report_json(self):
        """What the JSON download of the report on this page holds."""
        path = self.page.locator("a[href$='report.json']").first.get_attribute("href")
        return self.page.request.get(self.server.url + path).json()

    def register_cluster(self, lab, name="lab"):
        """With a generated key, which the lab then trusts. Ends on the cluster's page."""
        self.open("/clusters/new/")
        self.fill({"Name": name, "Hosts": lab.hosts_text})
        self.press("Save")
        lab.authorize(self.page.locator("pre", has_text="ssh-ed25519").inner_text())
        return self.page.url

    def register_job(self, trace_path, name="job", cluster="lab", fields=None):
        self.open("/jobs/new/")
        self.fill({"Name": name, "Trace path": trace_path, **(fields or {})})
        self.page.get_by_label("Cluster", exact=True).select_option(label=cluster)
        self.press("Save")
        return self.page.url

    def await_run(self):
        """Stay on a run's page until it ends, and give its state in lower case."""
        return self.page.locator("#run-state").inner_text(timeout=RUN_TIMEOUT_MS).lower()


@contextlib.contextmanager
def open_dashboard(server, **page_options):
    """Signed in as the first admin. A console error fails the test."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=_QUIET)
        try:
            options = {"viewport": {"width": 1280, "height": 900}} | page_options
            dashboard = Dashboard(browser.new_page(**options), server)
            dashboard.create_admin() if "/setup/" in server.console() else dashboard.sign_in()
            yield dashboard
            assert dashboard.errors == []
        finally:
            browser.close()
