"""Writing on each pod what it uses. Thousands of nodes do so, and so each writes seldom."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView
from kube._errands import Errands
from kube.api import Api
from protocol import keys
from protocol.codecs.pod_use import used_memory
from protocol.codecs.reports import encode_memory
from protocol.objects import Pod
from vendors.common.driver import ShareUse
from vendors.common.units import MIB

_STEP = 0.1  # Of the pod's share.
_MOST_SAVED_WRITES = 10.0


class PodUseReporter:
    def __init__(self, api: Api, view: NodeView, timings: Timings) -> None:
        self._api = api
        self._view = view
        self._timings = timings
        self._shares: dict[str, Sequence[ShareUse]] = {}
        self._written_at_s: dict[str, float] = {}
        self._saved_writes = _MOST_SAVED_WRITES

    def set_shares(self, family: str, shares: Sequence[ShareUse]) -> None:
        self._shares[family] = shares

    async def run(self) -> None:
        timings = self._timings
        async with Errands(timings.node_write_backoff(), clock=timings.clock) as errands:
            while True:
                await asyncio.sleep(timings.device_report_round_s)
                errands.keep_only(self._view.live_pods)
                for pod, used_mib in self.take_due(after_s=timings.device_report_round_s):
                    write = partial(self._api.annotate_pod, pod, {keys.POD_USE: encode_memory(used_mib)})
                    what = f"report what pod {pod.full_name} uses"
                    errands.offer(pod.metadata.uid, write, lane=pod.metadata.namespace, what=what)

    def take_due(self, *, after_s: float) -> list[tuple[Pod, Mapping[str, int]]]:
        """The writes of one round. Pods that were written longest ago come first."""
        timings, now_s = self._timings, self._timings.clock()
        self._saved_writes = min(self._saved_writes + after_s / timings.pod_use_spacing_s, _MOST_SAVED_WRITES)
        live_pods = self._view.live_pods
        recent = {uid: at_s for uid, at_s in self._written_at_s.items() if uid in live_pods}
        self._written_at_s = recent
        changed = sorted(self._changed(), key=lambda change: recent.get(change[0].metadata.uid, -1))
        due = []
        for pod, used_mib in changed:
            written_at_s = recent.get(pod.metadata.uid)
            is_rested = written_at_s is None or now_s - written_at_s >= timings.use_report_spacing_s
            if is_rested and self._saved_writes >= 1:
                self._saved_writes -= 1
                recent[pod.metadata.uid] = now_s
                due.append((pod, used_mib))
        return due

    def _changed(self) -> list[tuple[Pod, Mapping[str, int]]]:
        """Those whose use is far from what they show. A pod that shows nothing counts as using nothing."""
        used: dict[str, Counter[str]] = {}
        limit_mib: Counter[str] = Counter()
        for shares in self._shares.values():
            for share in shares:
                uid, device_id = share.tenant.pod.metadata.uid, share.tenant.grants[share.position].device_id
                used.setdefault(uid, Counter())[device_id] += (share.used_bytes + share.uncounted_bytes) // MIB
                limit_mib[uid] += share.limit_bytes // MIB

        live_pods = self._view.live_pods
        changed: list[tuple[Pod, Mapping[str, int]]] = []
        for uid, used_mib in used.items():
            if pod := live_pods.get(uid):
                shown = used_memory(pod)
                least_change_mib = _STEP * limit_mib[uid] if shown else 0
                if abs(used_mib.total() - sum(shown.values())) > least_change_mib:
                    changed.append((pod, used_mib))
        return changed
