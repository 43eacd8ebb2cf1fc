"""What the queues say of a pod that is being created."""

from placement.queues.bids import Bid
from placement.state.queues import QueueBook, Team
from protocol.errors import quoted
from protocol.queues.cards import counted_cards, in_cards
from protocol.queues.tickets import Verdict, check_marks

_MOST_NAMED = 5


def judge_at_creation(bid: Bid, queues: QueueBook) -> Verdict:
    """Raises InputError. Whoever has gated a pod may yet change where it runs, so that one is not refused."""
    assert queues.config
    pod, named = bid.job.members[0].pod, bid.ticket.queue
    check_marks(pod)
    refusal = "" if pod.spec.scheduling_gates else _why_it_never_fits(bid, queues)
    if not named or bid.team.queue.answers_to(named):
        return Verdict(refusal)
    own = ", ".join(queue.name for queue in queues.config.queues_of(pod.metadata.namespace)[:_MOST_NAMED])
    return Verdict(refusal, f"this namespace has no queue {quoted(named)}, only {own}; the pod joins {bid.team.name}")


def _why_it_never_fits(bid: Bid, queues: QueueBook) -> str:
    """A pool that has no cards now may get some from an autoscaler, and nobody knows how large they are."""
    assert queues.config
    too_small = {pool: _tightest(bid.team, pool, under=asked) for pool, asked in bid.needs.by_pool.items()}
    empty_pools = (pool for pool in queues.config.pools if not queues.capacity[pool] and pool not in too_small)
    if not too_small or not all(too_small.values()):
        return ""
    least = min(bid.needs.by_pool.values())
    if any(_tightest(bid.team, pool, under=least) is None for pool in empty_pools):
        return ""
    pool, team = next(iter(too_small.items()))
    assert team
    return (
        f"the pod needs {counted_cards(bid.needs.by_pool[pool])} of pool {pool}, and queue {team.name} is limited to "
        f"{in_cards(team.queue.limit[pool])}, so it could never start; ask for less, or have the limit raised"
    )


def _tightest(leaf: Team, pool: str, *, under: int) -> Team | None:
    limiting = (team for team in leaf.upwards if team.queue.limit.get(pool, under) < under)
    return min(limiting, key=lambda team: team.queue.limit[pool], default=None)
