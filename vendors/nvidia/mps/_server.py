"""Whether the daemon's server starts. The daemon answers without one, so its answer alone proves nothing."""

import re
import time
from collections.abc import Sequence
from enum import Enum, auto

from protocol.errors import quoted
from vendors.nvidia.mps.control import Control

RETRY_AFTER_STEPS = 30

_STARTING = re.compile(r"Starting new server \d+ .*")
_READY = re.compile(r"NEW SERVER \d+: Ready")
_FAILED = re.compile(r"Failed to start ?: (.*)")
_PATIENCE_S = 30.0
_PATIENCE_WITHOUT_WORD_S = 3.0
_CURE = "check that the pod of `slicewise mps-daemon` has the cards, hostPID and nvidia-cuda-mps-server; see its log"


class _State(Enum):
    UNTRIED = auto()
    STARTING = auto()
    SOUND = auto()
    FAILED = auto()


class ServerCheck:
    """Starts a server for a new daemon, and again now and then after any server has failed to start.

    A server is sound once the daemon calls it ready. Another driver may use other words, so it is also sound once it
    has stayed for a while.
    """

    def __init__(self, control: Control, *, is_sound: bool = False) -> None:
        self._control = control
        self._state = _State.SOUND if is_sound else _State.UNTRIED
        self._started_at = 0.0
        self._patience_s = _PATIENCE_WITHOUT_WORD_S
        self._steps_to_wait = 0
        self._reason = ""

    @property
    def is_sound(self) -> bool:
        return self._state is _State.SOUND

    @property
    def problem(self) -> str:
        """It stands during a new try."""
        return f"its server cannot start ({self._reason}); {_CURE}" if self._reason else ""

    def step(self) -> None:
        """While the daemon answers. Raises DriverError."""
        # Before the output is read, so that a server that is gone has had its last word.
        is_gone = self._state is _State.STARTING and not self._control.servers()
        self._hear(self._control.take_messages())
        if self._state is _State.STARTING and is_gone:
            self._fail("it exits at once")
        elif self._state is _State.STARTING and time.monotonic() > self._started_at + self._patience_s:
            self._pass()
        elif self._state is _State.FAILED and self._steps_to_wait:
            self._steps_to_wait -= 1
        elif self._state in (_State.UNTRIED, _State.FAILED):
            self._try()

    def _hear(self, messages: Sequence[str]) -> None:
        for message in messages:
            if _STARTING.fullmatch(message):
                self._patience_s = _PATIENCE_S
            elif _READY.fullmatch(message):
                self._pass()
            elif failure := _FAILED.fullmatch(message):
                self._fail(quoted(failure[1]))

    def _try(self) -> None:
        # A client may have had one started already, and ours would then wait for that client's end.
        if self._control.servers() or self._control.start_server():
            self._state = _State.STARTING
            self._started_at = time.monotonic()
        else:
            self._pass()  # The first client will show.

    def _pass(self) -> None:
        self._state = _State.SOUND
        self._reason = ""

    def _fail(self, reason: str) -> None:
        self._state = _State.FAILED
        self._reason = reason
        self._steps_to_wait = RETRY_AFTER_STEPS
