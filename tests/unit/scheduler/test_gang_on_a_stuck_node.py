import pytest

from protocol.codecs.nomination import GangStart, Nomination
from protocol.gangs.wishes import Wishes
from scheduler.features.gangs.start import Start
from scheduler.settings import Timings
from tests.builders import as_pod, card, node, share
from tests.unit.ledgers import fitter_for, ledger_of


@pytest.mark.parametrize(("other_mib", "lands_on"), [(24000, "other"), (1000, "stuck")])
def test_a_member_whose_bind_has_failed_on_a_stuck_node_takes_another_that_has_room(other_mib, lands_on):
    ledger = ledger_of(node(card("a"), name="stuck"), node(card("b", devmem=other_mib), name="other"))
    raw = share(5000)
    member = as_pod(raw)
    nomination = Nomination(version=1, node="stuck", loads={}, victims=(), gang=GangStart("id", 1, 1))
    start = Start({member.metadata.uid: nomination}, [member], Wishes(), ledger, Timings())
    ledger.choose_last("stuck", for_s=60)
    assert start.place(member, fitter_for(raw), ["stuck", "other"]) == "stuck"
    start.resume_binding()
    assert start.place(member, fitter_for(raw), ["stuck", "other"]) == lands_on
