"""What each container on one card is told to do. Pure."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from vendors.nvidia.limits.files import Command

_MEMORY = 0.7  # Of the rounds before. NVML's samples are coarse, and lag.


class Contender(NamedTuple):
    priority: int
    """Lower wins."""
    cores: int
    is_active: bool


def arbitrate(contenders: Sequence[Contender]) -> list[tuple[Command, int]]:
    """Each one's command, and its turn. An idle one is told what holds as soon as it starts."""
    commands = []
    for index, contender in enumerate(contenders):
        rivals = [other.priority for place, other in enumerate(contenders) if place != index and other.is_active]
        if any(priority < contender.priority for priority in rivals):
            commands.append(Command.PAUSE)
        else:
            commands.append(Command.THROTTLE if contender.priority in rivals else Command.RUN)
    turns = accumulate((contender.cores for contender in contenders), initial=0)
    return [(command, turn % 100) for command, turn in zip(commands, turns, strict=False)]


class Calibration(NamedTuple):
    """The library times a kernel from start to end, which includes the slices of the card that went to others.

    NVML tells how much of that time was really the container's.
    """

    at_ns: int
    measured_ns: int
    measured_part: float = 0.0
    busy_part: float = 0.0

    def advanced(self, now_ns: int, measured_ns: int, busy_percent: int) -> "Calibration":
        if now_ns <= self.at_ns or measured_ns <= self.measured_ns or not busy_percent:
            return self._replace(at_ns=now_ns, measured_ns=measured_ns)
        measured_part = (measured_ns - self.measured_ns) / (now_ns - self.at_ns)
        return Calibration(
            at_ns=now_ns,
            measured_ns=measured_ns,
            measured_part=_MEMORY * self.measured_part + measured_part,
            busy_part=_MEMORY * self.busy_part + busy_percent / 100,
        )

    def cost_permille(self, busy_processes: int) -> int:
        """Among N busy processes each gets at least 1/N, so a wrong reading cannot lift a throttle altogether."""
        ratio = self.busy_part / self.measured_part if self.measured_part else 1.0
        least_ratio = 1 / max(busy_processes, 1)
        bounded_ratio = min(max(ratio, least_ratio), 1.0)
        return max(round(1000 * bounded_ratio), 1)
