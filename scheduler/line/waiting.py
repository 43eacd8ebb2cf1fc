"""Pods that found no room, and waking them when there is some. kube-scheduler cannot see that moment itself."""

import asyncio
import logging
from collections.abc import Collection

from kube.api import Api, ApiError
from kube.fence import touch
from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from protocol.objects import Pod
from protocol.policy import Policy
from protocol.quota import Account
from protocol.refusals import Refusal
from protocol.requests import Demand

log = logging.getLogger(__name__)

_SETTLE_S = 0.05  # Lets a burst of events count as one.
_RETRY_S = 1.0


class WaitingPods:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[Pod, Fitter]] = {}
        self._nodes_with_news: set[str] = set()
        self._namespaces_with_news: set[str] = set()
        self._news = asyncio.Event()

    def uids(self) -> Collection[str]:
        return self._pods.keys()

    def add(self, pod: Pod, fitter: Fitter) -> None:
        self._pods[pod.metadata.uid] = pod, fitter

    def discard(self, uid: str) -> None:
        self._pods.pop(uid, None)

    def room_on(self, node_name: str) -> None:
        self._nodes_with_news.add(node_name)
        self._news.set()

    def room_in(self, namespace: str) -> None:
        """Room under a quota can make a pod fit on any node."""
        self._namespaces_with_news.add(namespace)
        self._news.set()

    async def run(self, api: Api, ledger: Ledger) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(_SETTLE_S)
            self._news.clear()
            nodes, self._nodes_with_news = self._nodes_with_news, set()
            namespaces, self._namespaces_with_news = self._namespaces_with_news, set()
            try:
                await self._wake(api, ledger, nodes, namespaces)
            except ApiError as error:
                log.warning("cannot wake waiting pods, and will try again: %s", error)
                await asyncio.sleep(_RETRY_S)
                self._nodes_with_news |= nodes
                self._namespaces_with_news |= namespaces
                self._news.set()

    async def _wake(self, api: Api, ledger: Ledger, nodes: Collection[str], namespaces: Collection[str]) -> None:
        """Oldest first. Each is fitted just before its turn, so those whose room has been taken again sleep on."""
        hopeless: set[tuple[Demand, Policy, Account]] = set()
        for uid, (pod, fitter) in list(self._pods.items()):
            shape = fitter.demand, fitter.policy, fitter.account
            hold = ledger.holds().get(uid)
            fits_its_hold = hold and not isinstance(ledger.place(fitter, hold.node, without=[uid]), Refusal)
            if uid not in self._pods or (shape in hopeless and not fits_its_hold):
                continue
            if not fits_its_hold and not _fits_any(
                ledger, fitter, ledger.nodes if pod.metadata.namespace in namespaces else nodes
            ):
                hopeless.add(shape)
                await asyncio.sleep(0)
                continue
            self.discard(uid)  # Before the patch: a refusal that follows it must stay on the list.
            try:
                await touch(api, pod)
            except ApiError as error:
                if not error.is_final:
                    self.add(pod, fitter)
                    raise
                if error.status not in (404, 409, 422):  # Gone, or replaced by a pod of the same name.
                    log.warning("cannot wake pod %s: %s", pod.full_name, error)


def _fits_any(ledger: Ledger, fitter: Fitter, nodes: Collection[str]) -> bool:
    if len(nodes) > 8:
        return any(ledger.fits(fitter, nodes))
    return any(not isinstance(ledger.place(fitter, name), Refusal) for name in nodes)
