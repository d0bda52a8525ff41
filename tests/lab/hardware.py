"""Gives a lab node the GPUs, NICs and disks of a recording, through its PATH and FABWEB_SYSROOT."""

import shlex
import tarfile

from tests.shared_data import shared_path

RAIL_NICS = ("mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7", "mlx5_8", "mlx5_9")


def recording(relative):
    return shared_path(f"tools/{relative}").read_text()


def answer(node, tool, replies):
    """`replies` is what the tool prints, or that by shell pattern of its arguments."""
    cases = []
    for number, (pattern, text) in enumerate(
        ({"*": replies} if isinstance(replies, str) else replies).items()
    ):
        path = node.folder / f"{tool}.{number}.txt"
        path.write_text(text)
        cases.append(f"{pattern}) exec cat {shlex.quote(str(path))};;")
    node.add_tool(tool, f'case "$*" in {" ".join(cases)} esac; echo "not recorded" >&2; exit 2')


def sysroot(node):
    """The first call restarts the node, so that its sessions see the variable."""
    root = node.folder / "sysroot"
    if "FABWEB_SYSROOT" not in node.environment:
        root.mkdir()
        node.environment["FABWEB_SYSROOT"] = str(root)
        node.restart()
    return root


def write(node, path, text):
    target = sysroot(node) / path.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(f"{text}\n")


def fit_infiniband(node):
    """Eight 400 Gb/s ports from a real H100 node's sysfs, with the error counters at zero."""
    folder = sysroot(node) / "sys/class/infiniband"
    with tarfile.open(shared_path("tools/sysfs/class-infiniband-h100.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    for counter in folder.glob("*/ports/1/counters/*"):
        if any(word in counter.name for word in ("error", "downed", "discards")):
            counter.write_text("0\n")


def set_port(node, device, **files):
    for name, text in files.items():
        folder = "" if name in ("state", "phys_state", "rate", "link_layer") else "counters/"
        write(node, f"/sys/class/infiniband/{device}/ports/1/{folder}{name}", text)


def topology_matrix(far_gpus=()):
    """Simulated, in nvidia-smi's format: GPU k shares a PCIe switch with NIC k, unless it is a far one."""
    count = len(RAIL_NICS)
    names = [f"GPU{k}" for k in range(count)] + [f"NIC{k}" for k in range(count)]
    lines = ["\t" + "\t".join([*names, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    for gpu in range(count):
        peers = [" X " if other == gpu else "NV18" for other in range(count)]
        nics = [("NODE" if gpu in far_gpus else "PIX") if nic == gpu else "SYS" for nic in range(count)]
        lines.append("\t".join([f"GPU{gpu}", *peers, *nics, "0-47", "0", "N/A"]))
    legend = [f"  NIC{k}: {nic}" for k, nic in enumerate(RAIL_NICS)]
    return "\n".join([*lines, "", "NIC Legend:", "", *legend, ""])


def cable(node, swapped=()):
    """Simulated: NIC k goes to switch k, but for two whose cables are swapped."""
    switches = {nic: number for number, nic in enumerate(RAIL_NICS)}
    if swapped:
        first, second = swapped
        switches[first], switches[second] = switches[second], switches[first]
    replies = {
        f"*{nic}\\ *": f"NodeType:.....Switch\nGuid:.....0xfc6a1c03000{k}a{k}00\n"
        for nic, k in switches.items()
    }
    answer(node, "smpquery", replies)
