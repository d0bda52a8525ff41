"""A probe's raw output, turned into facts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from . import cpu, flow_control, gpu, host, network, paths, pcie, rails, rdma, storage, versions
from .facts import NodeFacts
from .raw import CheckOutput, NodeProbe

# Each returns the fields of NodeFacts that its check fills, and as "gap" anything that it could not see.
READERS: dict[str, Callable[[CheckOutput], dict[str, Any]]] = {
    "host": host.read,
    "versions": versions.read,
    "kernel-log": host.read_kernel_log,
    "processes": cpu.read,
    "network": network.read,
    "connection": network.read_connection,
    "paths": paths.read,
    "rdma": rdma.read,
    "flow-control": flow_control.read,
    "switches": rails.read_switches,
    "gpu": gpu.read,
    "gpu-topology": rails.read_topology,
    "nvlink": gpu.read_nvlink,
    "pcie": pcie.read_links,
    "acs": pcie.read_tree,
    "mounts": storage.read_mounts,
    "raid": storage.read_raid,
}


def read_facts(probe: NodeProbe, past: NodeFacts | None = None) -> NodeFacts:
    fields: dict[str, Any] = {}
    checked, not_checked = ["reach"], {}
    for name, reader in READERS.items():
        if (check := probe.checks.get(name)) is None:
            continue
        reason = check.reason if check.problem not in (None, "absent") else None
        try:
            if check.outputs and check.problem != "absent":
                fields |= reader(check)
                reason = fields.pop("gap", None) or reason
        except (ValueError, LookupError, ArithmeticError) as error:  # a node's output is untrusted
            reason = reason or f"Its output was not understood: {str(error)[:200]}"
        if reason:
            not_checked[name] = reason
        else:
            checked.append(name)
    facts = NodeFacts(
        host=probe.host,
        probed_at=probe.probed_at,
        failure=probe.failure,
        reach=probe.reach,
        checked=tuple(checked),
        not_checked=not_checked,
        hung=tuple(name for name, check in probe.checks.items() if check.problem == "hung"),
        has_past=past is not None and past.reachable,
        **fields,
    )
    return replace(facts, most_gpus=max(facts.gpu_count or 0, (past and past.most_gpus) or 0) or None)
