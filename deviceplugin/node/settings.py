"""What an operator can set for the node agent, whatever its devices."""

from dataclasses import dataclass
from pathlib import Path

from deviceplugin.node.timings import DEFAULT_TIMINGS, Timings
from protocol.policy import Affinity


@dataclass(frozen=True)
class AgentSettings:
    numa_topology: bool = False
    preferred_allocation: bool = False
    numa_alignment: Affinity = Affinity.PREFERRED
    link_scores: bool = True
    text_register: bool = False
    kept_labels: tuple[str, ...] = ()
    """The keys that a pod's entry in the checkpoint keeps, like `kept_annotations`."""
    kept_annotations: tuple[str, ...] = ()
    runtime_socket: Path | None = None
    timings: Timings = DEFAULT_TIMINGS
    idle_after_s: float = 1800.0
    """0 reports no activity."""
    dra: bool = False
