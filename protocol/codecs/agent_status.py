"""What a node's agent says of itself, for `doctor`. Unlike the register, it is there when no device can be found."""

from typing import Literal

import msgspec

from protocol.errors import InputError
from protocol.text import decode_json

AGENT_STATUS = "slicewise.io/node-agent"


class FamilyStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    fault: str = ""
    """Why the node serves none of the family's devices, as "cause; cure"."""
    warning: str = ""
    """What may fail though it serves them, in the same form."""
    strategy: str = ""
    """How devices reach containers, where the agent had a choice or a check to make."""
    reason: str = ""
    """Why by that strategy."""


class AgentStatus(msgspec.Struct, frozen=True, omit_defaults=True):
    version: Literal[1]
    families: dict[str, FamilyStatus] = msgspec.field(default_factory=dict)
    config_problem: str = ""
    """Why the agent still runs with an earlier node config, as "cause; cure"."""
    dra_problem: str = ""
    """Why it publishes no devices for DRA claims, although it is to."""


def encode_agent_status(status: AgentStatus) -> str | None:
    """None if there is nothing to say."""
    return msgspec.json.encode(status, order="deterministic").decode() if status != AgentStatus(1) else None


def decode_agent_status(value: str | None) -> AgentStatus:
    """No booking depends on it, so an unreadable one counts as absent."""
    try:
        return decode_json(value, AgentStatus, what="it") if value else AgentStatus(1)
    except InputError:
        return AgentStatus(1)
