"""Which failed binds make their node the last choice."""

from placement.ledger.ledger import Ledger
from scheduler.binder.blame import Blame


def test_a_namespace_that_fails_everywhere_marks_only_a_few_nodes_at_a_time():
    now_s = 0
    ledger = Ledger(clock=lambda: now_s)
    blame = Blame(ledger, for_s=30)
    for number in range(100):
        blame.binding_failed("blocked", f"n{number}")
    blame.binding_failed("other", "n50")
    blame.node_failed("n60")
    assert set(ledger.last_choices()) == {"n0", "n1", "n2", "n3", "n50", "n60"}

    now_s = 31
    blame.binding_failed("blocked", "n99")
    assert set(ledger.last_choices()) == {"n99"}
