import pytest

from analysis.errors import InputError
from analysis.tools import inspect_text
from tests.analysis.tools.outputs import codes, faults, link_changes, mdstat, xid

GPU = "GPU 0000:3b:00"


@pytest.mark.parametrize(
    "start",
    [
        "",
        "[ 8120.551904] ",
        "[Tue Mar  3 09:15:02 2026] ",
        "2026-03-03T09:15:02,120000+00:00 ",
        "kern  :warn  : 2026-03-03T09:15:02,120000+00:00 ",
        "Mar  3 09:15:02 gpu07 kernel: [ 8120.551904] ",
        "2026-03-03T09:15:02+0000 gpu07 kernel: ",
        "4,2210,8120551904,-;",
    ],
)
def test_every_time_format(start):
    text = f"{start}NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', GPU has fallen off the bus.\n"
    assert faults(text) == {("gpu-xid", GPU), ("gpu-lost", GPU)}


def test_memory_xids_are_also_ecc_faults():
    assert faults(xid(45) + xid(48)) == {("gpu-xid", GPU), ("gpu-ecc", GPU)}


def test_a_gpu_lost_at_boot_is_named_two_lines_earlier():
    text = (
        "[   12.100000] NVRM: The NVIDIA GPU 0000:3b:00.0\n"
        "               NVRM: (PCI ID: 10de:2330) installed in this system has\n"
        "               NVRM: fallen off the bus and is not responding to commands.\n"
    )
    assert faults(text) == {("gpu-lost", GPU)}


def test_application_xids_count_only_when_they_stay_with_one_gpu_across_jobs():
    three_jobs = [{"second": 5000 * job, "pid": 100 + job} for job in range(3)]
    assert not faults(xid(13) + xid(31) + xid(43) + xid(45))
    assert not faults("".join(xid(31, pid=100 + worker) for worker in range(8)))
    assert not faults("".join(xid(45, **job) for job in three_jobs))
    assert not faults("".join(xid(31, bus=bus, **job) for job in three_jobs for bus in ("3b", "5d")))
    assert faults("".join(xid(31, **job) for job in three_jobs)) == {("gpu-xid", GPU)}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("nvidia-nvswitch2: SXid (PCI:0000:c5:00.0): 24007, Fatal, Link 3 timeout", {"gpu-xid"}),
        ("nvidia-nvswitch2: SXid (PCI:0000:c5:00.0): 12028, Non-fatal, Link 3 egress", set()),
        ("NVRM: Xid (0000:3b:00): 999, from a driver of the future", {"gpu-xid"}),
        ("mlx5_core 0000:5e:00.0: poll_health:819:(pid 0): device's health compromised", {"nic-fault"}),
        ("mlx5_core 0000:5e:00.0: mlx5_pcie_event:299: Detected insufficient power on the PCIe slot", set()),
        (
            "mlx5_core 0000:5e:00.0: 63.008 Gb/s available PCIe bandwidth, limited by 8.0 GT/s",
            {"pcie-degraded"},
        ),
        ("pci 0000:3b:00.0: 32.000 Gb/s available PCIe bandwidth, limited by 2.5 GT/s", set()),
        ("md/raid1:md2: Disk failure on sdb1, disabling device.", {"raid-degraded"}),
        ("ata3: SATA link down (SStatus 0 SControl 300)", set()),
    ],
)
def test_kernel_messages(message, expected):
    assert codes(f"[  300.000001] {message}\n") == expected


def test_links_that_flap_or_stay_down():
    assert faults(link_changes(*["up", "down"] * 4, "up")) == {("link-flapping", "ens3f0np0")}
    assert codes(link_changes("up", "down")) == {"port-down"}
    assert not codes(link_changes("down"))
    assert not codes(link_changes("down", "up", "down", "up"))
    assert not codes(link_changes(*["up", "down"] * 4, "up", gap_s=10**6))


def test_another_programs_dated_log_is_not_a_clean_kernel_log():
    with pytest.raises(InputError, match="Understood"):
        inspect_text("[Tue Mar  3 09:15:02 2026] Finished job 4.\n")


def test_raid():
    assert codes(mdstat("[2/1] [U_]", "recovery")) == {"raid-degraded", "raid-rebuilding"}
    assert codes(mdstat(activity="resync")) == {"raid-rebuilding"}
    assert not inspect_text(mdstat(activity="check")).findings
    assert inspect_text("Personalities :\nunused devices: <none>\n").inputs[0].summary == "0 arrays"
