"""The agent's side of MPS: which cards it wants served, whether they are, and what a client is given."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from protocol.devices import Grant
from vendors.common.driver import Handover, Mount
from vendors.nvidia.hardware.cards import Card
from vendors.nvidia.mps.folder import MpsFolder, Status, Wish

_CLIENT_PIPES = "/run/slicewise-mps"


@dataclass(frozen=True)
class MpsSettings:
    folder: Path
    shm: Path
    """The host's folder that is the daemon's /dev/shm, and so must be each client's."""
    is_emulated: bool = False
    """Emulated cards need no daemon."""


class MpsLink:
    def __init__(self, settings: MpsSettings) -> None:
        self._settings = settings
        self._folder = MpsFolder(settings.folder)
        self._occupied: Collection[str] | None = None

    def set_occupied(self, uuids: Collection[str] | None) -> None:
        """The cards that have pods; None while that is not known."""
        self._occupied = uuids

    def reconcile(self, cards: Mapping[str, Card], in_mps_mode: Collection[str]) -> dict[str, str]:
        """Tells the supervisor what is wanted. Returns why each card that is not ready takes no pods."""
        try:
            if self._settings.is_emulated:
                for folder in (self._folder.pipes, self._settings.shm) if in_mps_mode else ():
                    folder.mkdir(parents=True, exist_ok=True)
                return {}
            status = self._folder.status() or Status()
            taken = status.modes_before.keys()
            leaving = {key for key in taken - set(in_mps_mode) if key in cards and cards[key].is_exclusive}
            # A card changes sides only while it has no pods, for those were started for the side that it is on.
            occupied = set(self._occupied or ())
            held_back = (occupied & set(in_mps_mode)) - taken
            wish = Wish(frozenset((set(in_mps_mode) - held_back) | (leaving & occupied)))
            if self._occupied is not None and wish != (self._folder.wish() or Wish(frozenset())):
                self._folder.write(wish)
        except OSError as error:
            return dict.fromkeys(in_mps_mode, f"cannot write to {self._folder.root}: {error.strerror}; check --mps-dir")

        faults = {key: _why_not_served(key, status) for key in in_mps_mode}
        faults |= dict.fromkeys(held_back, "it enters MPS mode once its pods have ended")
        for key in leaving:
            faults[key] = "it leaves MPS mode once its clients have ended"
            if not status.is_fresh:
                faults[key] += "; then run `slicewise mps-daemon` once more, or `nvidia-smi -c DEFAULT`"
        return faults

    def add_client(self, handover: Handover, grants: Sequence[Grant], *, limited: bool) -> None:
        handover.env["CUDA_MPS_PIPE_DIRECTORY"] = _CLIENT_PIPES
        handover.mounts += [
            Mount(_CLIENT_PIPES, str(self._folder.pipes), read_only=False),
            Mount("/dev/shm", str(self._settings.shm.absolute()), read_only=False),
        ]
        if not limited:
            return
        # By UUID, since CUDA need not number the cards in our order.
        limits = (f"{grant.device_id}={grant.cost.memory_mib}M" for grant in grants)
        handover.env["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] = ",".join(limits)
        if cores := min(grant.cost.cores for grant in grants):
            handover.env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = str(cores)


def _why_not_served(uuid: str, status: Status) -> str:
    if not status.is_fresh:
        return "its MPS daemon is down: `slicewise mps-daemon` is not running here; set devicePlugin.mps.enabled"
    if status.is_up and uuid in status.visible and uuid in status.modes_before:
        return ""
    if status.is_up and not status.problem:
        return "the MPS daemon takes in a new card only when it has no clients"
    return f"its MPS daemon is down: {status.problem or 'it is starting'}"
