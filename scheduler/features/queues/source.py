"""The operator's ConfigMap, and the one in which the leader keeps its state."""

import logging

from kube.api import Api, namespaced_path
from kube.watch import Mirror, Pace, Watcher
from placement.queues.arbiter import Arbiter
from placement.queues.report import shortage
from protocol.codecs.queue_state import QueueState, decode_state, state_name
from protocol.errors import InputError
from protocol.objects import ConfigMap
from protocol.queues.in_force import InForce, in_force
from scheduler.line.features import Parts

log = logging.getLogger(__name__)


class Source:
    def __init__(self, parts: Parts, arbiter: Arbiter) -> None:
        self.namespace, _, self.name = parts.settings.queues.partition("/")
        self.in_force = InForce()
        self.state = QueueState()
        self._parts = parts
        self._arbiter = arbiter
        self._operators: Mirror[ConfigMap] = Mirror(self._read_queues)
        self._own: Mirror[ConfigMap] = Mirror(self._read_state)

    @property
    def stored(self) -> ConfigMap | None:
        """That of the state."""
        return _latest(self._own)

    def watch_queues(self, api: Api, pace: Pace) -> Watcher[ConfigMap]:
        return self._watch(api, pace, self.name, self._operators)

    def watch_state(self, api: Api, pace: Pace) -> Watcher[ConfigMap]:
        return self._watch(api, pace, state_name(self.name), self._own)

    def tell_of_problems(self) -> None:
        """For the leader. An event that repeats a recent one is dropped."""
        config_map, events, queues = _latest(self._operators), self._parts.events, self._parts.ledger.queues
        if config_map is None:
            return
        if self.in_force.problem:
            events.emit(config_map.metadata, "InvalidQueues", self.in_force.problem, warning=True, kind="ConfigMap")
        for pool in queues.short_pools():
            events.emit(config_map.metadata, "GuaranteesScaled", shortage(queues, pool), warning=True, kind="ConfigMap")

    def _watch(self, api: Api, pace: Pace, name: str, mirror: Mirror[ConfigMap]) -> Watcher[ConfigMap]:
        path = namespaced_path(self.namespace, "configmaps")
        return Watcher(api, path, ConfigMap, mirror, fields=f"metadata.name={name}", pace=pace)

    def _read_state(self) -> None:
        try:
            self.state = decode_state(self.stored.data if self.stored else {})
        except InputError as error:
            log.warning("ConfigMap %s/%s is not used: %s", self.namespace, state_name(self.name), error)
            self.state = QueueState()
        if self.in_force.problem and self.in_force.config is None:
            self._read_queues()

    def _read_queues(self) -> None:
        before, config_map = self.in_force, _latest(self._operators)
        last_good = self.state.last_good if before.text is None else before.text
        self.in_force = now = in_force(config_map.data if config_map else None, last_good=last_good)
        if now.problem and now.problem != before.problem:
            log.warning("ConfigMap %s/%s: %s", self.namespace, self.name, now.problem)
        if now.text != before.text:
            log.info("%d queues are in force", len(now.config.queues) if now.config else 0)
            self._arbiter.configure(now.config)
            self._parts.line.queues_changed()


def _latest(mirror: Mirror[ConfigMap]) -> ConfigMap | None:
    """There are two for a moment, if it was deleted and made again while the watch was broken."""
    return next(reversed(mirror.items.values()), None)
