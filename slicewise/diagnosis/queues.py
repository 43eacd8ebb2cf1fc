"""The doctor's check of the queues."""

from collections.abc import Iterator

from kube.api import ApiError
from placement.queues.report import shortage
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding


def check_queues(cluster: Cluster) -> Iterator[Finding]:
    """Raises ApiError."""
    source, queues, name = cluster.queue_source, cluster.ledger.queues, cluster.settings.queues
    if source.unreadable:
        raise ApiError(source.unreadable, status=403)
    if source.in_force.problem:
        cure = "mend that line; `slicewise queue --check FILE` tries a file first"
        yield Finding(f"ConfigMap {name}: {source.in_force.problem}", cure)
    if source.state_problem:
        yield Finding(source.state_problem, "without it, fair shares lose their history at each restart; delete it")
    for warning in queues.config.warnings if queues.config and not source.in_force.problem else ():
        yield Finding(f"ConfigMap {name}, {warning}", "change that line, unless it is meant so")
    for pool in queues.short_pools():
        yield Finding(shortage(queues, pool), "bring its nodes back, check its models, or lower the guarantees")
