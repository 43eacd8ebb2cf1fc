"""Whether a running share may change its size, and what must be booked for that."""

from collections.abc import Sequence
from typing import NamedTuple

from placement.ledger.draft import Draft
from placement.state.node import NodeState
from protocol.accounting.holders import Holder, holder_loads, read_holders
from protocol.accounting.usage import usage_of_loads
from protocol.booking import Booking
from protocol.codecs.resize import Target, Wish, encode_holders, read_status, resized
from protocol.devices import Amount
from protocol.errors import InputError, quoted
from protocol.family import Families, Family, Names
from protocol.objects import Pod, Role
from protocol.refusals import Reason, Refusal


class Resize(NamedTuple):
    names: Names
    target: Target
    assignment: str
    """The larger of the old and the new, which stays booked until the node confirms."""
    growth: Booking


class _Share(NamedTuple):
    family: Family
    holder: Holder
    all_holders: Sequence[Holder]
    """The pod's containers that have devices of this family."""


def draft_resize(draft: Draft, pod: Pod, wish: Wish, families: Families) -> Resize:
    """Adds the growth to the draft. Raises InputError, with why not."""
    uid, node = pod.metadata.uid, draft.nodes.get(pod.spec.node_name)
    if node is None or not pod.started or uid not in node.bookings:
        raise InputError("only a running pod with a share of a card can be resized")
    share = _share_meant(pod, wish, families)
    _check_resizable(share, node)
    target = _target(pod, wish, share.holder)

    names = share.family.names
    larger = resized(share.all_holders, target, at_least_as_now=True)
    before, after = node.bookings[uid].loads, holder_loads(larger)
    growth = {
        grant.device_id: _growth(before[grant.device_id], after[grant.device_id]) for grant in share.holder.grants
    }
    if refusal := draft.grow(uid, growth, usage_of_loads(growth, names)):
        raise InputError(_in_words(refusal))
    return Resize(names, target, encode_holders(pod, larger, family=names.family), draft.places[uid].booking)


def _share_meant(pod: Pod, wish: Wish, families: Families) -> _Share:
    shares = []
    for family in families.values():
        holders = read_holders(pod, family.names)
        for holder in holders:
            if holder.role is not Role.INIT and holder.grants[0].cost.memory_mib:
                shares.append(_Share(family, holder, holders))
    named = [share for share in shares if share.holder.container]
    matching = [share for share in named if wish.container in ("", share.holder.container)]
    if not matching and pod.spec.resource_claims:
        raise InputError("the share of a DRA claim cannot be resized; create the pod again, with another claim")
    if len(matching) != 1:
        known = ", ".join(share.holder.container for share in shares) or "none"
        asked = f"container {quoted(wish.container)} has no share" if wish.container else "name one container"
        raise InputError(f"{asked}; those with a share are: {known}")
    return matching[0]


def _check_resizable(share: _Share, node: NodeState) -> None:
    if refusal := node.closed_to(share.family.names.family):
        raise InputError(str(refusal))
    for grant in share.holder.grants:
        device = node.inventory.device(grant.device_id)
        if device is None:
            raise InputError("the node no longer lists its card")
        if why_not := share.family.why_not_resizable(device.kind):
            raise InputError(why_not)
    if not node.inventory.has_agent:
        raise InputError("its node runs another device plugin, which cannot change a limit")


def _target(pod: Pod, wish: Wish, holder: Holder) -> Target:
    """What the wish leaves out stays as it is, or as it is about to be."""
    now, status = holder.grants[0].cost, read_status(pod)
    if status and status.pending:
        if status.pending.container != holder.container:
            raise InputError(f"container {status.pending.container} is still being resized")
        now = status.pending.cost
    cores = now.cores if wish.cores is None else wish.cores
    return Target(holder.container, wish.memory_mib or now.memory_mib, cores)


def _growth(before: Amount, after: Amount) -> Amount:
    return Amount(
        memory_mib=max(after.memory_mib - before.memory_mib, 0),
        compute_milli=max(after.compute_milli - before.compute_milli, 0),
    )


def _in_words(refusal: Refusal) -> str:
    unit = {Reason.CARD_MEMORY: "MiB", Reason.CARD_CORES: "cores"}.get(refusal.reason)
    if unit is None:
        return str(refusal)
    device_id = refusal.detail
    return f"{refusal.reason.label}: needs {refusal.needed} {unit} more, {device_id} has {refusal.available} free"
