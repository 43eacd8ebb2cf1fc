"""The scheduler's side of the handshake, for plugins that answer it and for those that do not."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Container
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import msgspec

from kube._errands import Errands
from kube.api import Api, ApiError, node_path
from protocol.codecs.handshake import Handshake, decode_handshake, encode_handshake
from protocol.codecs.register import Register
from protocol.family import Names
from protocol.objects import Node
from scheduler.settings import ANSWER_TIMEOUT_S

log = logging.getLogger(__name__)

ASK_INTERVAL_S = 15.0
WRITE_SPACING_S = 0.4  # With the answers, 5 writes a second. In a large cluster, this stretches the interval.

_TEST_FAILED = 422


class _Key(NamedTuple):
    node_name: str
    annotation: str


class HandshakeWrite(NamedTuple):
    node_name: str
    annotation: str
    state: Handshake


@dataclass
class _Plugin:
    register: Register
    answers: bool
    is_silent: bool = False
    last_seen: str | None = None
    """The handshake's value."""


class _Deadlines:
    """Each is set the same time ahead, so their order of arrival is their order of expiry."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._due_at: OrderedDict[_Key, float] = OrderedDict()

    def start(self, key: _Key, now: float) -> None:
        """One that runs already keeps its time."""
        self._due_at.setdefault(key, now + self._period_s)

    def put_first(self, key: _Key, now: float) -> None:
        self._due_at[key] = now
        self._due_at.move_to_end(key, last=False)

    def stop(self, key: _Key) -> None:
        self._due_at.pop(key, None)

    def take_overdue(self, now: float) -> _Key | None:
        """Its deadline starts again."""
        key = next(iter(self._due_at), None)
        if key is None or self._due_at[key] > now:
            return None
        self.stop(key)
        self.start(key, now)
        return key


class Liveness:
    """Decides from the watch alone: `next_write` says what to write, and the effect comes back through `observe`.

    A plugin that answers is down from `Deleted` until its next `Reported`. One that never answers (HAMi v2.8 and
    later) stays at `Requesting` for good, and only the node's allocatable count speaks for it.
    """

    def __init__(
        self,
        *,
        clock: Callable[[], float],
        answer_timeout_s: float = ANSWER_TIMEOUT_S,
        ask_interval_s: float = ASK_INTERVAL_S,
        write_spacing_s: float = WRITE_SPACING_S,
        may_stay_silent: Container[str] = (),
    ) -> None:
        """`may_stay_silent` has the families whose plugins are asked, but never given up on."""
        self._may_stay_silent = may_stay_silent
        self._clock = clock
        self._write_spacing_s = write_spacing_s
        self._plugins: dict[_Key, _Plugin] = {}
        self._next_questions = _Deadlines(ask_interval_s)
        self._awaited_answers = _Deadlines(answer_timeout_s)

    def observe(self, node: Node, names: Names, register: Register) -> bool:
        """Return whether the plugin counts as alive."""
        if not names.handshake:  # This family's plugins know of none.
            return True
        key = _Key(node.metadata.name, names.handshake)
        now = self._clock()
        state = decode_handshake(node.metadata.annotations.get(names.handshake, ""))
        is_new = key not in self._plugins
        plugin = self._update_plugin(key, register, state)
        if names.family in self._may_stay_silent:
            plugin.answers = plugin.is_silent = False
        plugin.last_seen = node.metadata.annotations.get(names.handshake)

        if state is Handshake.REQUESTING and plugin.answers:
            self._awaited_answers.start(key, now)
        else:
            self._awaited_answers.stop(key)

        if state is Handshake.REQUESTING or plugin.is_silent:
            self._next_questions.stop(key)
        elif is_new:
            self._next_questions.put_first(key, now)
        else:
            self._next_questions.start(key, now)
        return not plugin.is_silent

    def forget(self, node_name: str, names: Names) -> None:
        key = _Key(node_name, names.handshake)
        self._plugins.pop(key, None)
        self._next_questions.stop(key)
        self._awaited_answers.stop(key)

    def next_write(self) -> HandshakeWrite | None:
        """The one that is most overdue. It comes up again unless the watch shows it written."""
        now = self._clock()
        if key := self._awaited_answers.take_overdue(now):
            return HandshakeWrite(key.node_name, key.annotation, Handshake.DELETED)
        if key := self._next_questions.take_overdue(now):
            return HandshakeWrite(key.node_name, key.annotation, Handshake.REQUESTING)
        return None

    async def run(self, api: Api) -> None:
        async with Errands(clock=self._clock) as errands:
            while True:
                await asyncio.sleep(self._write_spacing_s)
                errands.keep_only(self._plugins)
                if write := self.next_write():
                    key = _Key(write.node_name, write.annotation)
                    work = partial(_write, api, write, over=self._plugins[key].last_seen)
                    errands.offer(key, work, lane=key.node_name, what=f"write the handshake of node {key.node_name}")

    def _update_plugin(self, key: _Key, register: Register, state: Handshake | None) -> _Plugin:
        plugin = self._plugins.get(key)
        if plugin is None or plugin.register != register:  # Perhaps a plugin of another generation has taken over.
            plugin = _Plugin(register, answers=register.answers_handshake)
            self._plugins[key] = plugin
        if state is Handshake.REPORTED:
            plugin.answers = True
            plugin.is_silent = False
        elif state is Handshake.DELETED and plugin.answers:
            plugin.is_silent = True
        return plugin


async def _write(api: Api, write: HandshakeWrite, *, over: str | None) -> None:
    """Never over a word of the plugin's that the watch has yet to show, such as its sign-off."""
    value = encode_handshake(write.state, datetime.now(UTC))
    if over is None:
        await api.annotate_node(write.node_name, {write.annotation: value})
        return
    path = f"/metadata/annotations/{write.annotation.replace('/', '~1')}"
    operations = [{"op": "test", "path": path, "value": over}, {"op": "replace", "path": path, "value": value}]
    try:
        await api.patch(node_path(write.node_name), operations, msgspec.Raw, kind="json")
    except ApiError as error:
        if error.status != _TEST_FAILED:
            raise
