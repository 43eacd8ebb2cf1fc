"""What a bound pod has and uses, and what is wrong with it."""

from collections.abc import Iterator

from protocol.accounting.holders import read_holders
from protocol.codecs.pod_use import used_memory
from protocol.codecs.resize import read_status
from protocol.devices import Grant
from protocol.objects import Pod
from protocol.refusals import Reason
from slicewise.cluster.pods import constraints_of
from slicewise.cluster.view import Cluster
from slicewise.explaining.answer import Answer

_VERBS_BY_PHASE = {"Running": "runs", "Succeeded": "ran", "Failed": "failed"}


def explain_placed(cluster: Cluster, pod: Pod) -> Answer:
    """Raises InputError."""
    where = f"{_VERBS_BY_PHASE.get(pod.status.phase, 'is starting')} on {pod.spec.node_name}"
    message = constraints_of(pod).status.message
    answer = Answer(
        pod.full_name, "ended" if pod.finished else "placed", f"{where}: {message}" if message else f"{where}."
    )
    answer.node = pod.spec.node_name
    device_ids = []
    for family in cluster.settings.families.values():
        for holder in read_holders(pod, family.names):
            answer.details += [f"container {holder.container} has {_described(grant)}" for grant in holder.grants]
            device_ids += [grant.device_id for grant in holder.grants]
    for holder in cluster.settings.claimed_by(pod):
        who = f"container {holder.container}" if holder.container else "it"
        answer.details += [f"{who} has, by a claim, {_described(grant)}" for grant in holder.grants]
        device_ids += [grant.device_id for grant in holder.grants]
    if not device_ids:
        counts = cluster.settings.ask_of(pod).counts
        answer.details += [f"it has {count} {resource}, chosen by the node's own plugin" for resource, count in counts]
    if not pod.finished:
        answer.details += [f"it uses {mib} MiB of {device_id}" for device_id, mib in used_memory(pod).items()]
        answer.notes += _troubles(cluster, pod.spec.node_name, list(dict.fromkeys(device_ids)))
    if status := read_status(pod):
        answer.notes.append(f"Its last resize is {status.state}: {status.message}")
    return answer


def _described(grant: Grant) -> str:
    device = f"slice {grant.profile} of {grant.device_id}" if grant.profile else grant.device_id
    cost = grant.cost
    return f"{device}: {cost.memory_mib} MiB and {cost.cores} cores" if cost.memory_mib else device


def _troubles(cluster: Cluster, node_name: str, device_ids: list[str]) -> Iterator[str]:
    state = cluster.ledger.nodes.get(node_name)
    if state is None or not state.inventory.devices:
        return
    inventory = state.inventory
    for device_id in device_ids:
        device = inventory.device(device_id)
        if device is None:
            yield f"Its node no longer lists {device_id}."
        elif device.fault:
            yield f"Its card {device_id} has failed, or cannot be used: {device.fault}."
        elif device_id in inventory.cordoned:
            yield f"Its card {device_id} is cordoned, and may be drained."
    if any(refusal.reason is Reason.NODE_PLUGIN_DOWN for refusal in inventory.closed.values()):
        yield "Its node's device plugin is down."
