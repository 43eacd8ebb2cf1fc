"""The two ConfigMaps of the queues, as the tools read them."""

from typing import NamedTuple

from kube.api import Api, ApiError, namespaced_path
from protocol.codecs.queue_state import QueueState, decode_state, state_name
from protocol.errors import InputError
from protocol.objects import ConfigMap
from protocol.queues.in_force import InForce, in_force


class QueueSource(NamedTuple):
    in_force: InForce = InForce()
    state: QueueState = QueueState()
    unreadable: str = ""
    """Why the operator's ConfigMap could not be read."""
    state_problem: str = ""


async def read_queue_source(api: Api, full_name: str) -> QueueSource:
    """Raises ApiError, but not for a lack of rights."""
    namespace, _, name = full_name.partition("/")
    state, state_problem = QueueState(), ""
    try:
        stored = await api.find(namespaced_path(namespace, "configmaps", state_name(name)), ConfigMap)
        state = decode_state(stored.data if stored else {})
    except (ApiError, InputError) as error:
        state_problem = f"ConfigMap {namespace}/{state_name(name)} cannot be read: {error}"
    try:
        config_map = await api.find(namespaced_path(namespace, "configmaps", name), ConfigMap)
    except ApiError as error:
        if error.status != 403:
            raise
        return QueueSource(unreadable=str(error))
    return QueueSource(
        in_force(config_map.data if config_map else None, last_good=state.last_good), state, "", state_problem
    )
