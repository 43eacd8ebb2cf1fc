"""The doctor's check of nodes that advertise cards and have no register."""

from collections.abc import Iterator

from protocol.devices import Device
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding, some_nodes


def check_foreign_nodes(cluster: Cluster) -> Iterator[Finding]:
    limited = {resource for quota in cluster.ledger.quotas.quotas() for resource in quota.limits}
    for family in cluster.settings.families.values():
        names, of_unknown_size = family.names, []
        for name, node in sorted(cluster.foreign.unregistered.items()):
            cards = [] if names.register in node.metadata.annotations else family.foreign_devices(node)
            if cards and (sign := cluster.foreign.why_ours(node, names)):
                yield Finding(
                    f"node {name} advertises {names.count_resource} and has no register, but is not taken for "
                    f"another plugin's, because {sign}",
                    "read the log of the node's device plugin; if that is to be the vendor's own, remove that cause",
                )
            elif any(map(_has_no_size, cards)):
                of_unknown_size.append(name)
        if of_unknown_size and names.memory_resource in limited:
            yield Finding(
                f"the cards of {some_nodes(of_unknown_size)}, count as 0 MiB in quotas, since their size is unknown",
                "run GPU Feature Discovery there, or label each node nvidia.com/gpu.memory=MIB_OF_ONE_CARD",
            )


def _has_no_size(card: Device) -> bool:
    return not card.kind.capacity.memory_mib
