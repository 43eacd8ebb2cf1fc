"""The annotations that our agent leaves on a node."""

from protocol.objects import Node
from slicewise.cluster.view import Cluster


def our_annotations(cluster: Cluster, node: Node) -> set[str]:
    """Those under HAMi's names count only if it was our plugin that wrote them last."""
    annotations = node.metadata.annotations
    ours = {key for key in annotations if key.startswith("slicewise.io/node-")}
    state = cluster.ledger.nodes.get(node.metadata.name)
    if state and state.inventory.has_agent:
        for names in (family.names for family in cluster.settings.families.values() if not family.is_third_party):
            ours |= annotations.keys() & {names.register, names.handshake, names.link_scores}
        ours |= annotations.keys() & {"cambricon.com/mlu-count", "mluLinkPolicyUnsatisfied"}
    return ours
