import asyncio

import pytest

from fabweb.clusters.models import Cluster
from tests.lab.requirements import program
from workers.remote.launch import LaunchProfile, Wrapper, parse_mounts, parse_settings

HELLO, FETCH = "workers.node.hello", "workers.node.fetch"
NOTING_PYTHON = "printenv FROM_WRAPPER NCCL_IB_HCA > ~/seen; python3"


def call(lab, module, profile, args=None):
    async def run():
        async with lab.fleet(profile=profile, python=NOTING_PYTHON) as fleet:
            return await fleet.call(lab.hosts[0], module, args, deadline_s=60)

    return asyncio.run(run())


def test_a_prefix_wraps_what_needs_torch_and_settings_stay_text(lab):
    seen = lab.nodes[0].home / "seen"
    settings = {"NCCL_IB_HCA": "^mlx5_0 '; touch x"}
    profile = LaunchProfile(wrapper=Wrapper.PREFIX, target="env FROM_WRAPPER=yes", environment=settings)
    assert call(lab, FETCH, profile, {"pattern": "nothing"})["files"] == [] and not seen.exists()
    assert call(lab, HELLO, profile)["has_torch"]
    assert seen.read_text().splitlines() == ["yes", settings["NCCL_IB_HCA"]]


def test_environment_modules(lab):
    program("modulecmd")
    home = lab.nodes[0].home
    (home / "modules").mkdir()
    (home / "modules" / "train").write_text("#%Module\nsetenv FROM_WRAPPER loaded\n")
    (home / ".bash_profile").write_text("module use ~/modules\n")
    call(lab, HELLO, LaunchProfile(wrapper=Wrapper.MODULES, target="train"))
    assert (home / "seen").read_text() == "loaded\n"


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        (Wrapper.APPTAINER, {"exec", "--bind=/my data:/mnt:ro"}),
        (Wrapper.DOCKER, {"run", "--rm", "--interactive", "--network=host", "--volume=/my data:/mnt:ro"}),
    ],
)
def test_the_arguments_that_a_container_command_is_given(lab, wrapper, expected):
    """The command is a stand-in, which runs what follows the image."""
    script = (
        'printf "%s\\n" "$@" > ~/arguments; until [ "$1" = "my image" ]; do shift; done; shift; exec "$@"'
    )
    lab.nodes[0].add_tool(wrapper.value, script)
    profile = LaunchProfile(wrapper=wrapper, target="my image", mounts=parse_mounts("/my data:/mnt:ro"))
    assert call(lab, HELLO, profile)["has_torch"]
    assert expected <= set((lab.nodes[0].home / "arguments").read_text().splitlines())


def test_settings_as_pasted_from_a_job_script():
    pasted = "\ufeff# fabric\r\nexport NCCL_IB_HCA=\"=mlx5_0,mlx5_1\"  # two rails\r\n\r\n  A=1 B='x #y';\r\n"
    assert parse_settings(pasted) == {"NCCL_IB_HCA": "=mlx5_0,mlx5_1", "A": "1", "B": "x #y"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"wrapper": "docker"}, "needs an image"),
        ({"wrapper": "docker", "wrapper_target": "--privileged"}, "no dash first"),
        ({"wrapper": "docker", "wrapper_target": "i", "mounts": "data"}, "is not a mount"),
        ({"wrapper": "pyxis", "wrapper_target": "i"}, "only through Slurm"),
        ({"settings": "NCCL_DEBUG INFO"}, "is not a setting"),
        ({"settings": "A=$HOME/x"}, "not expanded"),
        ({"settings": "A='x"}, "not closed"),
    ],
)
def test_a_bad_profile_is_explained_and_not_stored(db, admin, fields, cause):
    cluster = Cluster.objects.create(name="a")
    assert cause in admin.post(f"/clusters/{cluster.pk}/profile/", {"wrapper": "none"} | fields).text
    assert Cluster.objects.get().launch_profile == LaunchProfile()
