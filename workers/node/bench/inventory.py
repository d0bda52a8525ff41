"""What a node has to benchmark with: devices, libraries, links and settings."""

import contextlib
import glob
import multiprocessing
import os
import platform
import re
import socket
from typing import Any, Dict, List

from workers.node.bench import addresses

_SETTING = re.compile(r"(NCCL|RCCL|GLOO|TORCH_NCCL|UCX|FI|HSA|OMP)_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES")


def describe() -> Dict[str, Any]:
    return {
        "hostname": socket.gethostname(),
        "addresses": addresses.own_addresses(),
        "environment": {name: value for name, value in os.environ.items() if _SETTING.fullmatch(name)},
        "ports": _ports(),
        "interface_gbit": _interface_rates(),
    }


def describe_torch(torch: Any) -> Dict[str, Any]:
    """Asked in a child: a process that has touched CUDA cannot fork ranks."""
    ours, theirs = multiprocessing.Pipe()
    pid = os.fork()
    if pid == 0:
        try:
            theirs.send(_ask_torch(torch))
        finally:
            os._exit(0)
    theirs.close()
    try:
        return dict(ours.recv())
    except EOFError:
        raise RuntimeError("torch crashed while it listed the GPUs") from None
    finally:
        os.waitpid(pid, 0)


def _ask_torch(torch: Any) -> Dict[str, Any]:
    versions = {"python": platform.python_version(), "kernel": platform.release()}
    versions["torch"] = str(torch.__version__)
    gpus = []
    if torch.cuda.is_available():
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        hip = getattr(torch.version, "hip", None)
        versions["rocm" if hip else "cuda"] = str(hip or torch.version.cuda)
        if torch.distributed.is_nccl_available():
            nccl = torch.cuda.nccl.version()
            versions["rccl" if hip else "nccl"] = ".".join(map(str, nccl if type(nccl) is tuple else [nccl]))
    return {"versions": versions, "gpus": gpus}


def _ports() -> List[Dict[str, Any]]:
    return [
        {
            "device": path.split("/")[-3],
            "number": int(path.split("/")[-1]),
            "adapter": _read(path + "/../../hca_type"),
            **{name: _read(f"{path}/{name}") for name in ("state", "rate", "link_layer")},
        }
        for path in sorted(glob.glob("/sys/class/infiniband/*/ports/[0-9]*"))
    ]


def _interface_rates() -> Dict[str, float]:
    """Real adapters only: a virtual interface's speed is a made-up number."""
    rates = {}
    for name in addresses.interfaces().values():
        folder = f"/sys/class/net/{name}"
        speed_mbit = _read(folder + "/speed")
        if speed_mbit.isdigit() and (
            os.path.exists(folder + "/device") or os.path.exists(folder + "/bonding")
        ):
            rates[name] = int(speed_mbit) / 1000
    return rates


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().strip()
    return ""
