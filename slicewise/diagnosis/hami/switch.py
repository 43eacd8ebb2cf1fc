"""The doctor's check of a switch from HAMi that is left half done."""

from collections.abc import AsyncIterator

from kube.api import Api
from kube.rivals import Rivals
from protocol.objects import Node
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding, some_nodes
from slicewise.diagnosis.hami.leftovers import is_abandoned
from slicewise.diagnosis.objects import NAME_LABEL
from slicewise.diagnosis.release.webhook import webhook_configurations


async def check_switch(api: Api, cluster: Cluster, *, scheduler_name: str) -> AsyncIterator[Finding]:
    """The first step of the migration that is still to do. Raises ApiError."""
    rivals = Rivals(api, scheduler_name)
    await rivals.watcher.list_once()
    theirs = [name for name, node in sorted(cluster.nodes.items()) if _is_served_by_hami(cluster, node)]
    webhooks = [
        configuration.metadata.name
        for configuration in await webhook_configurations(api)
        if configuration.metadata.labels.get(NAME_LABEL) != "slicewise"
    ]
    if rivals.problem:
        yield Finding(f"{rivals.problem}, so we place no pods", "next, scale HAMi's scheduler to 0")
    elif theirs:
        problem = f"HAMi's plugin still serves {some_nodes(theirs)}"
        yield Finding(problem, "next, move a node pool to ours: docs/tasks/migration.md, step 3")
    elif webhooks:
        yield Finding(
            f"HAMi's webhook configuration {webhooks[0]} is left",
            "next, run `helm uninstall` on HAMi's release; "
            "docs/reference/hami.md lists the files that it leaves on the hosts",
        )


def _is_served_by_hami(cluster: Cluster, node: Node) -> bool:
    state = cluster.ledger.nodes.get(node.metadata.name)
    if state is None or not state.inventory.devices or state.inventory.has_agent:
        return False
    return any(
        family.names.register in node.metadata.annotations and not is_abandoned(cluster, node, family.names)
        for family in cluster.settings.families.values()
        if not family.is_third_party
    )
