"""What one look at the cards says of each pod. Whatever is in doubt counts as work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from protocol.devices import Device
from protocol.queues.cards import is_card
from vendors.common.driver import DeviceUse, Process, ShareUse, Tenant
from vendors.common.units import MIB

_MIB_WITH_NO_PROCESS = 128  # The driver keeps a little for each slice. A process takes more.
_MILLI_PER_PERCENT = 10


@dataclass
class Sample:
    used_milli: int | None = 0
    """Of compute, in thousandths of a card. None if the cards do not tell."""
    last_worked_s: float | None = None
    """How long ago it is known to have worked."""
    held_mib: dict[str, int] = field(default_factory=dict)
    """By container, on its fullest card."""


def take_samples(
    tenants: Sequence[Tenant],
    devices: Sequence[Device],
    uses: Mapping[str, DeviceUse],
    processes: Mapping[str, Sequence[Process]],
    shares: Sequence[ShareUse],
) -> dict[str, Sample]:
    """By the pod's UID."""
    not_cards = {device.id for device in devices if not is_card(device.kind)}
    pids_by_card: dict[str, dict[str, set[int]]] = {}
    for tenant in tenants:
        for grant in tenant.grants:
            if grant.device_id not in not_cards:
                by_pod = pids_by_card.setdefault(grant.device_id, {})
                by_pod.setdefault(tenant.pod.metadata.uid, set()).update(tenant.pids)

    samples: dict[str, Sample] = {}
    for card_id, by_pod in pids_by_card.items():
        all_pids = {pid for pids in by_pod.values() for pid in pids}
        use = uses.get(card_id, DeviceUse())
        for uid, own in by_pod.items():
            if use.busy_percent is None:
                percent = 0 if _has_no_process(use, processes.get(card_id), others=all_pids - own) else None
            else:
                percent = _own_percent(use, own, all_pids, is_alone=len(by_pod) == 1)
            _add(samples.setdefault(uid, Sample()), percent)
    for share in shares:
        if sample := samples.get(share.tenant.pod.metadata.uid):
            _add_what_the_limiter_saw(sample, share)
    return samples


def _own_percent(use: DeviceUse, own: Collection[int], all_pids: Collection[int], *, is_alone: bool) -> int | None:
    by_pid = {pid: percent for pid, percent in use.busy_percent_by_pid.items() if percent}
    if is_alone or not (use.busy_percent or by_pid):
        return min(max(use.busy_percent or 0, sum(by_pid.values())), 100)
    if not by_pid or any(pid not in all_pids for pid in by_pid):
        return None  # Such as the work of an MPS server, which may be anybody's.
    return min(sum(percent for pid, percent in by_pid.items() if pid in own), 100)


def _has_no_process(use: DeviceUse, processes: Sequence[Process] | None, *, others: Collection[int]) -> bool:
    """For a card that tells no use, as in MIG mode. Its memory is a check on a list that may be incomplete."""
    if processes is None or use.memory_bytes is None or any(each.pid not in others for each in processes):
        return False
    return use.memory_bytes // MIB - sum(each.memory_mib for each in processes) < _MIB_WITH_NO_PROCESS


def _add(sample: Sample, percent: int | None) -> None:
    if percent != 0:
        sample.last_worked_s = 0.0
    if percent is None or sample.used_milli is None:
        sample.used_milli = None
    else:
        sample.used_milli += percent * _MILLI_PER_PERCENT


def _add_what_the_limiter_saw(sample: Sample, share: ShareUse) -> None:
    """A container can write the limiter's figures, but here they can only make it look busier."""
    worked_s = [each for each in (sample.last_worked_s, 0.0 if share.is_paused else share.idle_s) if each is not None]
    sample.last_worked_s = min(worked_s, default=None)
    name, held_mib = share.tenant.container, (share.used_bytes + share.uncounted_bytes) // MIB
    sample.held_mib[name] = max(sample.held_mib.get(name, 0), held_mib)
