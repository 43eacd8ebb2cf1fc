"""What a scheduler knows of one node's lock."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from protocol.codecs.lock import Owner


@dataclass
class SeenLock:
    """One node's lock as last seen, and the binds that wait for it."""

    version: str = ""
    value: str | None = None
    owner: Owner | None = None
    sharers: Sequence[Owner] = ()
    since: float = 0.0
    progress_at: float = 0.0
    our_last_value: str | None = None
    """Set before it is written, since the watch may show it before the answer comes, or when none does."""
    is_being_written: bool = False
    is_open_to_sharers: bool = False
    sharers_binding: int = 0
    """Those of this process whose Binding may still land. They have left the queue."""
    unlocks_late: bool = False
    """Its plugin may remove whatever lock there is, some time after it has reported a pod as served."""
    abandoned_if_unbound: bool = False
    """We or our predecessor took it, so no bind that we do not know of is under way."""
    check_owner_at: float = 0.0
    is_node_gone: bool = False
    users: int = 0
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def pods(self) -> Sequence[Owner]:
        return self.sharers or ([self.owner] if self.owner else [])
