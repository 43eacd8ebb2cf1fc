"""From the flags that decide where pods go to the scheduler's settings. The tools fill their ledger by the same."""

from argparse import Namespace

from msgspec import Struct

from placement.claims.demands import ClaimDemands
from placement.claims.state import ClaimState
from protocol.dra.family import claim_family
from protocol.errors import InputError
from protocol.policy import Affinity, CardRule, NodePolicy, Policy
from scheduler.settings import SchedulerSettings
from slicewise.config.families import families_for
from slicewise.config.records import settings_from


class _Flags(Struct, frozen=True):
    scheduler_name: str
    node_scheduler_policy: NodePolicy
    gpu_scheduler_policy: tuple[CardRule, ...]
    device_affinity: Affinity
    hami_namespaces: frozenset[str]
    preemption: bool
    resize_namespaces: frozenset[str]
    node_label_selector: dict[str, str]
    node_lock_timeout: float
    node_lock_retry_timeout: float
    handshake_timeout: float
    release_init_early: bool
    subtract_foreign_memory: bool
    foreign_nodes: bool
    drain_failed_cards: bool
    gangs: bool
    gang_levels: tuple[str, ...]
    gang_mend_timeout: float
    queues: str | None
    advertise_shares: bool
    usage_namespace: str | None
    usage_interval: float
    usage_labels: tuple[str, ...]
    defrag: bool
    defrag_after: float
    dra: bool


def placement_settings(args: Namespace, *, own_namespace: str) -> SchedulerSettings:
    """`own_namespace` is the scheduler's. Raises InputError."""
    flags = settings_from(args, _Flags)
    if flags.advertise_shares and (flags.resize_namespaces or flags.release_init_early):
        raise InputError(
            "--advertise-shares makes the kubelet count what each pod first asked for, and fail the pods to which "
            "--resize-namespaces or --release-init-early give room beyond that; use one or the other"
        )
    is_any_namespace = "*" in flags.hami_namespaces
    families = families_for(args)
    return SchedulerSettings(
        families=families,
        scheduler_name=flags.scheduler_name,
        policy=Policy(flags.node_scheduler_policy, flags.gpu_scheduler_policy, affinity=flags.device_affinity),
        node_labels=flags.node_label_selector,
        lock_timeout_s=flags.node_lock_timeout,
        queue_timeout_s=flags.node_lock_retry_timeout,
        handshake_timeout_s=flags.handshake_timeout,
        release_init_early=flags.release_init_early,
        subtract_foreign_memory=flags.subtract_foreign_memory,
        rival_namespaces=frozenset() if is_any_namespace else flags.hami_namespaces | {own_namespace},
        preemption=flags.preemption,
        resize_namespaces=flags.resize_namespaces,
        foreign_nodes=flags.foreign_nodes,
        drain_failed_cards=flags.drain_failed_cards,
        gangs=flags.gangs,
        gang_levels=flags.gang_levels,
        gang_mend_timeout_s=flags.gang_mend_timeout,
        queues=flags.queues or "",
        advertise_shares=flags.advertise_shares,
        own_namespace=own_namespace,
        usage_namespace=flags.usage_namespace or own_namespace,
        usage_interval_s=flags.usage_interval,
        usage_labels=flags.usage_labels,
        defrag=flags.defrag,
        defrag_after_s=flags.defrag_after,
        claims=ClaimDemands(ClaimState(claim_family(families))) if flags.dra else None,
    )
