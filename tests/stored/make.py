"""Makes this version's backup: `python -m tests.stored.make`. Run it once for each release.

It holds whatever the demo's probes see, so run it in a container with nothing of yours in it.
"""

import tempfile
from pathlib import Path

import fabweb
from tests.lab.api import Api
from tests.lab.cluster import Lab
from tests.lab.server import Server
from tests.lab.tour import await_tour


def main():
    with (
        tempfile.TemporaryDirectory(prefix="fabweb-") as folder,
        Lab(Path(folder, "lab"), 2) as lab,
        Server(folder) as server,
    ):
        api = Api(server)
        csrf = {"csrfmiddlewaretoken": api.session.cookies["fabweb_csrf"]}
        api.session.post(f"{server.url}/demo/", csrf).raise_for_status()
        await_tour(api)
        cluster = api.register(lab)
        api.post(f"/clusters/{cluster}/node-types", name="eight GPUs", gpus=8)
        lab.nodes[1].stop()
        for kind in ("connection", "check", "reachability"):
            api.await_run(api.start(kind, cluster=cluster))
        demo = api.items("/clusters")[0]["id"]
        for kind, options in {"accept": {"soak_minutes": 0.05}, "transport": {}, "devices": {}}.items():
            api.await_run(api.start(kind, cluster=demo, nodes="demo[1-2]", options=options))
        api.post("/clusters", name="slurm", access="slurm", login_host="login.invalid")
        api.post(
            "/channels", name="hook", kind="webhook", url="https://hooks.invalid/secret", is_enabled=False
        )
        api.post("/incidents/1/comments", text="The loader reads from a **cold** cache.")
        api.post("/invitations", role="viewer")
        api.post("/share-links", noun="incidents", id=1)
        server.fabweb("backup", Path(__file__).with_name(f"{fabweb.__version__}.zip")).check_returncode()


if __name__ == "__main__":
    main()
