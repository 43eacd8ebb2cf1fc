"""What the agent says of itself: in its log, and in an annotation of its node that is written only when wrong."""

import asyncio
import logging

from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from deviceplugin.node.view import NodeView
from kube.api import Api, ApiError
from protocol.codecs.agent_status import AGENT_STATUS, AgentStatus, FamilyStatus, encode_agent_status

log = logging.getLogger(__name__)


class StatusWriter:
    def __init__(self, api: Api, view: NodeView, *, timings: Timings = DEFAULT_TIMINGS) -> None:
        self.config_problem = ""
        self._api = api
        self._view = view
        self._timings = timings
        self.dra_problem = ""
        self._families: dict[str, FamilyStatus] = {}

    def set_undiscovered(self, family: str, fault: str) -> None:
        self._families[family] = FamilyStatus(fault=fault)

    def set_family(self, family: str, status: FamilyStatus) -> None:
        before = self._families.get(family, FamilyStatus())
        self._families[family] = status
        has_new_strategy = status.strategy != before.strategy or status.reason != before.reason
        if status.strategy and has_new_strategy:
            log.info("%s devices reach containers by %s (%s)", family, status.strategy, status.reason)
        if status.warning and status.warning != before.warning:
            log.warning("%s", status.warning)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._timings.status_round_s)
            try:
                await self._write_if_wrong()
            except ApiError as error:
                log.warning("cannot write our status on node %s: %s", self._view.name, error)
                await asyncio.sleep(self._timings.status_retry_s)

    async def _write_if_wrong(self) -> None:
        families = {family: status for family, status in self._families.items() if status != FamilyStatus()}
        value = encode_agent_status(AgentStatus(1, families, self.config_problem, self.dra_problem))
        node = self._view.node
        if node is not None and node.metadata.annotations.get(AGENT_STATUS) != value:
            await self._api.annotate_node(self._view.name, {AGENT_STATUS: value})
