"""Writing and erasing a pod's nomination.

Each write is for one version of the pod, so that one which we gave up on cannot land on top of a later one.
"""

from kube.api import Api, ApiError, pod_path
from protocol import keys
from protocol.codecs.nomination import Nomination, encode_nomination, read_nomination
from protocol.objects import Pod

_TRIES = 3  # kube-scheduler writes the pod's status at about this time.


async def write_nomination(api: Api, pod: Pod, nomination: Nomination) -> None:
    """Raises ApiError, also if the pod has one already, or no longer waits."""
    if not await _replace(api, pod, old=None, new=nomination):
        raise ApiError(f"pod {pod.full_name} has a nomination already, or no longer waits", status=409)


async def erase_nomination(api: Api, pod: Pod, nomination: Nomination) -> None:
    """Raises ApiError."""
    await _replace(api, pod, old=nomination, new=None)


async def _replace(api: Api, pod: Pod, *, old: Nomination | None, new: Nomination | None) -> bool:
    path = pod_path(pod.metadata.namespace, pod.metadata.name)
    annotations = {keys.NOMINATION: encode_nomination(new) if new else None}
    for tries_left in reversed(range(_TRIES)):
        current = await api.find(path, Pod)
        if current is None or current.metadata.uid != pod.metadata.uid:
            break
        if current.spec.node_name or current.metadata.deletion_timestamp or read_nomination(current) != old:
            break
        metadata = {"annotations": annotations, "resourceVersion": current.metadata.resource_version}
        try:
            await api.patch(path, {"metadata": metadata}, Pod)
            return True
        except ApiError as error:
            if error.status != 409 or not tries_left:
                raise
    return False
