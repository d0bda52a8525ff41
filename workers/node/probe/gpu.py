"""GPUs, and the PCIe tree that joins them to the NICs."""

import os
import re
from typing import List

from workers.node.probe.reading import LSPCI, NotChecked, Reading, installed, located, read

PCI = "/sys/bus/pci/devices"
GPU_VENDORS = ("0x10de", "0x1002")  # NVIDIA and AMD; a BMC's display adapter is neither
GPU_CLASSES = ("0x0300", "0x0302", "0x0380", "0x1200")
NVME_CLASS = "0x0108"
_LINK_FILES = ("class", "vendor", "numa_node", "current_link_*", "max_link_*", "infiniband/*")
_ROCM_SMI = "--showuniqueid --showbus --showproductname --showuse --showtemp --showpower --showmaxpower"
_BRIDGE_LINES = re.compile(r"^\S|Bus: primary|LnkCap:|LnkSta:|ACSCtl|access denied|Unknown header")


def _is_gpu(folder: str) -> bool:
    kind, vendor = (read(f"{folder}/{name}") or "" for name in ("class", "vendor"))
    return kind.startswith(GPU_CLASSES) and vendor.startswith(GPU_VENDORS)


def devices(reading: Reading) -> None:
    reading.tree("/proc/driver/nvidia/gpus", ["*"])  # lists also those that a cgroup hides
    if installed("nvidia-smi"):
        reading.run("nvidia-smi", "-q")
    elif installed("rocm-smi"):
        reading.run("rocm-smi", *_ROCM_SMI.split(), "--showclocks", "--json")
    elif any(_is_gpu(f"{located(PCI)}/{address}") for address in _pci_addresses()):
        raise NotChecked("missing", "There are GPUs, but neither nvidia-smi nor rocm-smi is installed.")
    else:
        raise NotChecked("absent", "There is no GPU.")


def topology(reading: Reading) -> None:
    _nvidia_smi(reading, "topo", "-m")


def nvlink(reading: Reading) -> None:
    _nvidia_smi(reading, "nvlink", "-s")
    with reading.optional():
        _nvidia_smi(reading, "nvlink", "-e")


def _nvidia_smi(reading: Reading, *arguments: str) -> None:
    if not installed("nvidia-smi"):
        raise NotChecked("absent", "nvidia-smi is not installed.")
    reading.run("nvidia-smi", *arguments)


def _pci_addresses() -> List[str]:
    return sorted(os.listdir(located(PCI))) if os.path.isdir(located(PCI)) else []


def pcie_links(reading: Reading) -> None:
    wanted = []
    for address in _pci_addresses():
        folder = f"{located(PCI)}/{address}"
        is_nvme = (read(folder + "/class") or "").startswith(NVME_CLASS)
        is_virtual_function = os.path.exists(folder + "/physfn")
        if (is_nvme or _is_gpu(folder) or os.path.isdir(folder + "/infiniband")) and not is_virtual_function:
            wanted += [f"{address}/{name}" for name in _LINK_FILES]
    if not reading.tree(PCI, wanted):
        raise NotChecked("absent", "There is no GPU, RDMA or NVMe device on the PCIe bus.")


def pcie_bridges(reading: Reading) -> None:
    if not installed("lspci") and not installed("nvidia-smi") and not installed("rocm-smi"):
        raise NotChecked("absent", "There is no GPU.")
    if "<access denied>" in reading.run(*LSPCI, only=_BRIDGE_LINES.search):
        reading.outputs.clear()
        raise NotChecked("forbidden", "Only root can read ACS settings. Allow sudo for the probe.")
