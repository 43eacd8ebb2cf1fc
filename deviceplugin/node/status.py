"""What the agent says of itself: in its log, and in an annotation of its node that is written only when wrong."""

import asyncio
import logging

from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from protocol.codecs.agent_status import AGENT_STATUS, AgentStatus, FamilyStatus, encode_agent_status

log = logging.getLogger(__name__)

_ROUND_S = 1.0
_RETRY_S = 10.0


class StatusWriter:
    def __init__(self, api: Api, view: NodeView) -> None:
        self.config_problem = ""
        self._api = api
        self._view = view
        self._families: dict[str, FamilyStatus] = {}

    def set_undiscovered(self, family: str, fault: str) -> None:
        self._families[family] = FamilyStatus(fault=fault)

    def set_family(self, family: str, status: FamilyStatus) -> None:
        before, self._families[family] = self._families.get(family, FamilyStatus()), status
        if status.strategy and (status.strategy, status.reason) != (before.strategy, before.reason):
            log.info("%s devices reach containers by %s (%s)", family, status.strategy, status.reason)
        if status.warning and status.warning != before.warning:
            log.warning("%s", status.warning)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_S)
            families = {family: status for family, status in self._families.items() if status != FamilyStatus()}
            value = encode_agent_status(AgentStatus(1, families, self.config_problem))
            if (node := self._view.node) is None or node.metadata.annotations.get(AGENT_STATUS) == value:
                continue
            try:
                await self._api.annotate_node(self._view.name, {AGENT_STATUS: value})
            except ApiError as error:
                log.warning("cannot write our status on node %s: %s", self._view.name, error)
                await asyncio.sleep(_RETRY_S)
