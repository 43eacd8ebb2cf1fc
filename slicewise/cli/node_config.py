"""Following the node config while the agent runs, so that an edit restarts only the agents that it concerns."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

from protocol.errors import InputError
from slicewise.config.files import apply_node_config_if_any

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Reading:
    args: Namespace | None
    """None if the file cannot be used."""
    problem: str = ""
    warnings: list[str] = field(default_factory=list, compare=False)


class _Refusal(NamedTuple):
    args: Namespace
    why: str


class NodeConfig:
    """It deals in flags that are not yet typed, since the file's keys stand for the flags of any vendor."""

    def __init__(self, base: Namespace, check: Callable[[Namespace], object], *, round_s: float) -> None:
        """`base` has the flags and the device config. `check` raises InputError for settings that conflict."""
        self._base = base
        self._check = check
        self._round_s = round_s
        self._refusal: _Refusal | None = None

    def refuse(self, args: Namespace, why: str) -> None:
        """They read well, but the agent could not start with them."""
        self._refusal = _Refusal(args, why)

    async def wait_for_other(self, current: Namespace, report_problem: Callable[[str], None]) -> Namespace:
        """Returns once the file gives this node other settings that are sound. A sound file has an empty problem."""
        reading = _Reading(current)
        reported = ""
        while True:
            await asyncio.sleep(self._round_s)
            earlier = reading
            reading = await asyncio.to_thread(self._read, current)
            if reading != earlier:  # The file may be half written.
                continue
            if reading.problem != reported:
                reported = reading.problem
                report_problem(reading.problem)
                if reading.problem:
                    log.warning("%s", reading.problem)
            if reading.args is not None and reading.args != current:
                for warning in reading.warnings:
                    log.warning("%s", warning)
                return reading.args

    def _read(self, current: Namespace) -> _Reading:
        args = copy(self._base)
        try:
            warnings = apply_node_config_if_any(args)
            if self._refusal and args == self._refusal.args:
                raise InputError(self._refusal.why)
            if args != current:
                self._check(args)
        except InputError as error:
            return _Reading(None, problem=_problem(str(error)))
        return _Reading(args, warnings=warnings)


def _problem(error: str) -> str:
    cause, _, cure = error.partition("; ")
    return (
        f"the agent keeps its earlier settings, since the node config cannot be used: {cause}; "
        f"{cure or 'correct it'}, before the agent next restarts"
    )
