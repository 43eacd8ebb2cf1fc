"""Keeps one control daemon running for the cards that the agent wants in MPS mode.

One daemon serves them all, because a client can talk to only one and may have several cards.
"""

import logging
import time
from collections.abc import Callable

from vendors.common.driver import DriverError
from vendors.nvidia.mps._server import RETRY_AFTER_STEPS, ServerCheck
from vendors.nvidia.mps.control import Control
from vendors.nvidia.mps.folder import MpsFolder, Status
from vendors.nvidia.mps.modes import EXCLUSIVE, ComputeModes

log = logging.getLogger(__name__)

FAILURES_BEFORE_RESTART = 5


class Supervisor:
    """It takes over from an earlier one through the status file, and adopts a daemon that still answers."""

    def __init__(self, folder: MpsFolder, control: Control, modes: ComputeModes) -> None:
        self._folder = folder
        self._control = control
        self._modes = modes
        self._status = folder.status() or Status()
        self._failures = FAILURES_BEFORE_RESTART - 1  # After a restart of our pod, there is no daemon to wait for.
        self._problems: list[str] = []
        self._server = ServerCheck(control, is_sound=self._status.is_up)
        self._answers = False
        self._has_answered = False
        self._false_start = ""
        self._steps_until_start = 0

    def step(self) -> None:
        """Call it every second. Raises OSError."""
        status = self._status
        wish = self._folder.wish()
        wanted = wish.cards if wish else frozenset(status.modes_before)
        self._problems = []
        if status.visible:
            self._probe()
        for uuid in sorted(wanted - status.modes_before.keys()):
            self._attempt(self._take, uuid)
        servable = wanted & status.modes_before.keys()
        if self._answers:
            self._attempt(self._stop_if_outgrown, servable)
        for uuid in sorted(status.modes_before.keys() - wanted):
            self._attempt(self._give_back, uuid, wanted)
        if servable and self._false_start:
            self._problems.insert(0, self._false_start)
        if self._steps_until_start:
            self._steps_until_start -= 1
        elif servable and not status.visible:
            self._attempt(self._start, servable)

        problem = self._problems[0] if self._problems else ""
        if problem and problem != status.problem:
            log.warning("%s", problem)
        status.problem = problem
        self._save()

    def _attempt(self, action: Callable[..., object], *arguments: object) -> bool:
        try:
            action(*arguments)
        except DriverError as error:
            self._problems.append(str(error))
            return False
        return True

    def _probe(self) -> None:
        self._answers = self._attempt(self._control.probe)
        if self._answers:
            self._failures = 0
            self._has_answered = True
            self._false_start = ""
            self._attempt(self._server.step)
            if self._server.problem:
                self._problems.append(self._server.problem)
        else:
            self._failures += 1
            self._stop_if_dead()
        self._status.is_up = self._answers and self._server.is_sound

    def _stop_if_dead(self) -> None:
        if self._control.has_exited:
            cause = self._control.why_it_exited()
            self._problems.insert(0, cause)
            if not self._has_answered:  # The next would fare no better.
                self._false_start = cause
                self._steps_until_start = RETRY_AFTER_STEPS
            self._stop()
        elif self._failures >= FAILURES_BEFORE_RESTART:
            self._stop()

    def _take(self, uuid: str) -> None:
        self._status.modes_before[uuid] = self._modes.get(uuid)
        self._save()  # First, so that a crash cannot lose the way back.
        try:
            self._modes.set(uuid, EXCLUSIVE)
        except DriverError:
            del self._status.modes_before[uuid]
            raise

    def _give_back(self, uuid: str, wanted: frozenset[str]) -> None:
        is_last = self._status.visible and not self._status.visible & wanted  # It goes when the daemon has.
        if not is_last and not self._modes.has_clients(uuid):
            self._modes.set(uuid, self._status.modes_before[uuid])
            del self._status.modes_before[uuid]
            log.info("%s has left MPS mode", uuid)

    def _start(self, uuids: frozenset[str]) -> None:
        # Again, since a reboot resets the mode. A card that has failed must not keep the others down.
        ready = frozenset(uuid for uuid in sorted(uuids) if self._attempt(self._modes.set, uuid, EXCLUSIVE))
        if ready:
            self._control.start(ready)
            self._status.visible = ready
            self._failures = 0
            self._server = ServerCheck(self._control)
            self._has_answered = False
            log.info("started the daemon for %s", ", ".join(sorted(ready)))

    def _stop_if_outgrown(self, servable: frozenset[str]) -> None:
        """A daemon cannot be given more cards, only started anew."""
        newcomers = [uuid for uuid in servable - self._status.visible if self._attempt(self._modes.get, uuid)]
        if (newcomers or not servable) and not self._control.has_clients():
            self._stop()

    def _stop(self) -> None:
        self._status.visible = frozenset()
        self._status.is_up = False
        self._answers = False
        self._save()
        self._control.stop()
        log.info("stopped the daemon")

    def _save(self) -> None:
        self._status.at_s = time.monotonic()
        self._folder.write(self._status)
