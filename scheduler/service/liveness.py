"""The scheduler's side of the handshake, for plugins that answer it and for those that do not."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from kube.api import Api, ApiError
from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake
from protocol.codecs.register import Register
from protocol.family import Names
from protocol.objects import Node
from scheduler.settings import ANSWER_TIMEOUT_S

log = logging.getLogger(__name__)

ASK_INTERVAL_S = 15.0
WRITE_SPACING_S = 0.4  # With the answers, 5 writes a second. In a large cluster, this stretches the interval.

_Key = tuple[str, str]  # A node, and a family's handshake annotation.


@dataclass
class _Plugin:
    register: Register
    answers: bool
    silent: bool = False


class Liveness:
    """Decides from the watch alone: `next_write` says what to write, and the effect comes back through `observe`.

    A plugin that answers is down from `Deleted` until its next `Reported`. One that never answers (HAMi v2.8 and
    later) stays at `Requesting` for good, and only the node's allocatable count speaks for it.
    """

    def __init__(self, *, clock: Callable[[], float], answer_timeout_s: float = ANSWER_TIMEOUT_S) -> None:
        self._answer_timeout_s = answer_timeout_s
        self._clock = clock
        self._plugins: dict[_Key, _Plugin] = {}
        self._ask_at: OrderedDict[_Key, float] = OrderedDict()
        self._give_up_at: OrderedDict[_Key, float] = OrderedDict()

    def observe(self, node: Node, names: Names, register: Register) -> bool:
        """Return whether the plugin counts as alive."""
        key, now = (node.metadata.name, names.handshake), self._clock()
        state = decode_handshake(node.metadata.annotations.get(names.handshake, ""))
        plugin = self._plugins.get(key)
        first_sight = plugin is None
        if plugin is None or plugin.register != register:  # Perhaps a plugin of another generation has taken over.
            plugin = self._plugins[key] = _Plugin(register, register.answers_handshake)

        if state is Handshake.REPORTED:
            plugin.answers, plugin.silent = True, False
        elif state is Handshake.DELETED and plugin.answers:
            plugin.silent = True

        if state is Handshake.REQUESTING and plugin.answers:
            self._give_up_at.setdefault(key, now + self._answer_timeout_s)
        else:
            self._give_up_at.pop(key, None)

        if state is Handshake.REQUESTING or plugin.silent:
            self._ask_at.pop(key, None)
        elif first_sight:
            self._ask_at[key] = now
            self._ask_at.move_to_end(key, last=False)
        else:
            self._ask_at.setdefault(key, now + ASK_INTERVAL_S)
        return not plugin.silent

    def forget(self, node_name: str, names: Names) -> None:
        for table in (self._plugins, self._ask_at, self._give_up_at):
            table.pop((node_name, names.handshake), None)

    def next_write(self) -> tuple[str, str, Handshake] | None:
        """The node, annotation and state that is most overdue. It comes up again unless the watch shows it written."""
        now = self._clock()
        for deadlines, state, again_s in (
            (self._give_up_at, Handshake.DELETED, self._answer_timeout_s),
            (self._ask_at, Handshake.REQUESTING, ASK_INTERVAL_S),
        ):
            key = next(iter(deadlines), None)
            if key is not None and deadlines[key] <= now:
                deadlines[key] = now + again_s
                deadlines.move_to_end(key)
                return *key, state
        return None

    async def run(self, api: Api) -> None:
        while True:
            await asyncio.sleep(WRITE_SPACING_S)
            if write := self.next_write():
                node_name, annotation, state = write
                try:
                    await api.annotate_node(node_name, {annotation: encode_handshake(state, datetime.now(UTC))})
                except ApiError as error:
                    log.warning("cannot write the handshake of node %s: %s", node_name, error)
