"""Nodes for the members that ask for no device. A draft knows only the nodes that have some."""

from collections.abc import Sequence

from placement.gangs.crew import alike_groups
from placement.gangs.neighbours import Neighbours
from placement.ledger.draft import Draft
from placement.search.constraints import rule_obstacles
from placement.state.hosts import host_minus, host_plus, host_shortfall
from placement.steps import Steps
from placement.victims.job import Member
from protocol.requests import NO_HOST, Host


def find_hosts(draft: Draft, members: Sequence[Member], neighbours: Neighbours) -> Steps[dict[str, str]]:
    """By UID, for those that fit. Nodes without devices come first, and the emptiest of them."""
    books = draft.books
    taken: dict[str, Host] = {}
    hosts: dict[str, str] = {}

    def free(name: str) -> Host:
        return host_minus(draft.spare_host(name), taken.get(name, NO_HOST))

    for group in sorted(alike_groups(members), key=lambda group: neighbours.follows(group[0].pod)):
        needed = group[0].fitter.demand.host
        scored = []
        for name in list(books.all_node_names()):
            rules, pod = books.rules_of(name), group[0].pod
            if rules and not any(rule_obstacles(pod, pod.spec.node_selector, rules)):
                state = books.nodes.get(name)
                scored.append((bool(state and state.inventory.devices), -free(name).cpu_milli, name))
            yield
        names = [name for *_, name in sorted(scored, reverse=True)]  # The best is at the end.
        for member in group:
            while names and host_shortfall(needed, free(names[-1])):
                names.pop()
            allowed = (name for name in reversed(names) if member.nodes is None or name in member.nodes)
            for name in allowed:
                if not host_shortfall(needed, free(name)) and neighbours.allow(member.pod, name):
                    hosts[member.pod.metadata.uid] = name
                    taken[name] = host_plus(taken.get(name, NO_HOST), needed)
                    neighbours.add(member.pod, name)
                    break
            yield
    return hosts
