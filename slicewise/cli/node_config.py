"""Following the node config while the agent runs, so that an edit restarts only the agents that it concerns."""

import asyncio
import logging
from argparse import Namespace
from collections.abc import Callable
from copy import copy

from protocol.errors import InputError
from slicewise.serving.startup import read_node_config

log = logging.getLogger(__name__)

_ROUND_S = 1.0


class NodeConfig:
    def __init__(self, base: Namespace, check: Callable[[Namespace], object]) -> None:
        """`base` has the flags and the device config. `check` raises InputError for settings that conflict."""
        self._base = base
        self._check = check
        self._refused: tuple[Namespace, str] | None = None

    def refuse(self, settings: Namespace, why: str) -> None:
        """They read well, but the agent could not start with them."""
        self._refused = settings, why

    async def wait_for_other(self, current: Namespace, report_problem: Callable[[str], None]) -> Namespace:
        """Returns once the file gives this node other settings that are sound. A sound file has an empty problem."""
        last_read: tuple[Namespace | None, str] = current, ""
        reported = ""
        while True:
            await asyncio.sleep(_ROUND_S)
            settings, problem, warnings = await asyncio.to_thread(self._read, current)
            is_settled, last_read = (settings, problem) == last_read, (settings, problem)
            if not is_settled:  # The file may be half written.
                continue
            if problem != reported:
                reported = problem
                report_problem(problem)
                if problem:
                    log.warning("%s", problem)
            if settings is not None and settings != current:
                for warning in warnings:
                    log.warning("%s", warning)
                return settings

    def _read(self, current: Namespace) -> tuple[Namespace | None, str, list[str]]:
        settings = copy(self._base)
        try:
            warnings = read_node_config(settings)
            if self._refused and settings == self._refused[0]:
                raise InputError(self._refused[1])
            if settings != current:
                self._check(settings)
        except InputError as error:
            return None, _problem(str(error)), []
        return settings, "", warnings


def _problem(error: str) -> str:
    cause, _, cure = error.partition("; ")
    return (
        f"the agent keeps its earlier settings, since the node config cannot be used: {cause}; "
        f"{cure or 'correct it'}, before the agent next restarts"
    )
