from typing import Any

from kube.api import Api
from slicewise.diagnosis.release.kube_scheduler import check_extender, check_leader
from slicewise.diagnosis.release.webhook import check_certificate, check_webhook

__all__ = ["Json", "check_certificate", "check_extender", "check_leader", "check_webhook", "listed"]

Json = dict[str, Any]


async def listed(api: Api, path: str, **query: str) -> list[Json]:
    items: list[Json] = (await api.get(path, dict, query=query)).get("items") or []
    return items
