"""The doctor's note on PriorityClasses that promise more than the scheduler does."""

from collections.abc import AsyncIterator

from kube.api import Api
from protocol.objects import Object
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import list_of

_MOST_NAMED = 3


class _PriorityClass(Object):
    preemption_policy: str = ""


async def check_priorities(api: Api, cluster: Cluster) -> AsyncIterator[Finding]:
    if cluster.settings.preemption:
        return
    classes = await list_of(api, "/apis/scheduling.k8s.io/v1/priorityclasses", _PriorityClass)
    preempting = (each.metadata.name for each in classes if each.preemption_policy != "Never")
    if names := [name for name in preempting if not name.startswith("system-")]:
        state = "is off" if cluster.has_published_settings else "is off unless the scheduler was given --preemption"
        yield Finding(
            f"there are PriorityClasses, such as {', '.join(names[:_MOST_NAMED])}, but preemption {state}: "
            "their pods go first in the line, and evict nobody from a card",
            "if they should, set scheduler.preemption=true",
        )
