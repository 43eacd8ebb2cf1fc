from placement.ledger.ledger import Ledger
from protocol.codecs.resize import Wish
from protocol.family import Families
from protocol.objects import Pod
from scheduler.features.resize.planning import Resize, draft_resize

__all__ = ["Resize", "plan_resize"]


def plan_resize(ledger: Ledger, pod: Pod, wish: Wish, families: Families) -> Resize:
    return draft_resize(ledger.draft(), pod, wish, families)
