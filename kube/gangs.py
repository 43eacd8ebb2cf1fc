"""What a gang's live pods do not tell: its minimum, and who has succeeded. Sources are read, and never written."""

from collections.abc import AsyncIterator

from msgspec import field

from kube.api import Api, ApiError, namespaced_path
from protocol.errors import InputError
from protocol.gangs.membership import Source, SourceKind, membership_of
from protocol.gangs.minimum import Minimum, SourceObject, minimum_of
from protocol.objects import Pod, Record

_PAGE_SIZE = "500"


class _Continuation(Record):
    next_page: str = field(default="", name="continue")


class _Page(Record):
    metadata: _Continuation = field(default_factory=_Continuation)
    items: list[Pod] | None = None


async def read_minimum(api: Api, namespace: str, source: Source, *, must_be_allowed: bool = False) -> Minimum | str:
    """Or why there is none, with the cure. Raises ApiError if that may pass."""
    kind = source.kind
    if not source.name.replace("-", "").replace(".", "").isalnum():
        return f"its {source} has a name that no object can have; mend the pods"
    try:
        path = namespaced_path(namespace, kind.plural, source.name, group=f"/apis/{kind.api_version}")
        return minimum_of(kind, await api.get(path, SourceObject))
    except InputError as error:
        return f"its {source} cannot be used: {error}"
    except ApiError as error:
        if not error.is_final or (must_be_allowed and error.status == 403):
            raise
        if kind is SourceKind.LWS:
            return Minimum(0)  # Its pods have the size.
        if error.status == 404:
            return f"its {source} does not exist; create it, and its CRD if the cluster has none"
        return f"its {source} cannot be read: {error}"


async def succeeded_members(api: Api, namespace: str) -> dict[str, list[Pod]]:
    """By the name of their gang. The scheduler's watch hides them. Raises ApiError."""
    by_gang: dict[str, list[Pod]] = {}
    async for pod in _succeeded(api, namespace):
        membership = membership_of(pod)
        if membership and not pod.metadata.deletion_timestamp:
            by_gang.setdefault(membership.name, []).append(pod)
    return by_gang


async def _succeeded(api: Api, namespace: str) -> AsyncIterator[Pod]:
    query = {"fieldSelector": "status.phase=Succeeded", "limit": _PAGE_SIZE}
    while True:
        page = await api.get(namespaced_path(namespace, "pods"), _Page, query=query)
        for pod in page.items or ():
            yield pod
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page
