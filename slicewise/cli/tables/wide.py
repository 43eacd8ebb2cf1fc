"""`top --wide`: one row for each card, with every figure and nothing cut."""

from slicewise.cli.tables import words
from slicewise.cluster.report import Json
from slicewise.terminal import aligned, printable

_HEADINGS = (
    *("NODE", "CARD", "MODEL", "MODE", "TOPOLOGY", "HEALTH"),
    *("BOOKED MIB", "USED MIB", "FREE MIB", "FREE CORES", "FREE SLOTS", "FOREIGN MIB", "PODS"),
)


def wide_table(nodes: list[Json]) -> list[str]:
    rows = [_row(node, card) for node in nodes for card in node["devices"]]
    notes = []
    for node in nodes:
        notes += [f"{node['name']}: {said}" for said in (words.largest(node), *words.foreign_slices(node))]
        notes += words.problems(node)
        notes += [f"{card['id']} {note}" for card in node["devices"] for note in words.notes(card)]
    return [*aligned([_HEADINGS, *rows]), "", *map(printable, notes)] if nodes else []


def _row(node: Json, card: Json) -> list[object]:
    def free(key: str) -> object:
        return 0 if card["fault"] or not node["schedulable"] else card[key]

    return [
        node["name"],
        card["id"],
        card["model"],
        card["mode"] or "-",
        words.place(card),
        words.health(card),
        card["booked_memory_mib"],
        "-" if card["used_memory_mib"] is None else card["used_memory_mib"],
        f"{free('free_memory_mib')} / {card['memory_mib']}",
        free("free_cores"),
        free("free_slots"),
        card["foreign_memory_mib"],
        ",".join(card["pods"]),
    ]
