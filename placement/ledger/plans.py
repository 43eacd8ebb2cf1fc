"""What a plan would book, and what it would count against its queue."""

from placement.ledger.records import Plan
from placement.state.node import NodeState
from placement.state.queues import Charge, QueueBook
from protocol.accounting.loads import peak_loads
from protocol.booking import Booking, plan_booking
from protocol.queues.tickets import read_ticket


def booking_of(plan: Plan, queues: QueueBook) -> Booking:
    pod, fitter = plan.pod, plan.fitter
    ticket = queues.ticket_for(pod)
    return plan_booking(pod, plan.node, fitter.demand, plan.assignment, fitter.families, fitter.account, ticket)


def capped_charge(queues: QueueBook, plan: Plan, node: NodeState | None) -> Charge | None:
    """None if nothing caps the pod, so that it need not be worked out."""
    ticket = read_ticket(plan.pod)
    team = queues.team_of(plan.pod.metadata.namespace, ticket)
    if node is None or not queues.is_capped(team, ticket.is_protected):
        return None
    roles = (claim.role for claim in plan.fitter.demand.claims)
    loads = peak_loads(zip(roles, plan.assignment, strict=True))
    return Charge(team, plan.node, queues.by_pool(loads, node.inventory, {}), ticket.is_protected)
