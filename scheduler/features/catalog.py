"""Every feature, a line each. Remedies are tried in this order, so the gentlest comes first."""

from scheduler.features.advertising.feature import advertising
from scheduler.features.dra.feature import dra
from scheduler.features.failed_cards.draining import drain_failed_cards
from scheduler.features.gangs.feature import gangs
from scheduler.features.idle.feature import idle
from scheduler.features.moves.feature import moves
from scheduler.features.outages.notices import outages
from scheduler.features.preemption.feature import preemption
from scheduler.features.queues.feature import queues
from scheduler.features.resize.resizer import resize
from scheduler.features.usage.feature import usage
from scheduler.line.features import Feature, Parts


def all_features(parts: Parts) -> list[Feature]:
    return [
        outages(parts),
        drain_failed_cards(parts),
        advertising(parts),
        resize(parts),
        dra(parts),  # It narrows the nodes that a gang is offered.
        gangs(parts),
        moves(parts),
        idle(parts),
        queues(parts),
        preemption(parts),
        usage(parts),
    ]
