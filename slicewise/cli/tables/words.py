"""What every form of the report says of a node, a card or a pod."""

from collections.abc import Iterator

from placement.state.occupants import seconds_since_1970
from slicewise.cluster.report import Json
from slicewise.terminal import counted

_AGE_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def largest(node: Json) -> str:
    room = node["largest"]
    if node.get("foreign"):
        return f"another plugin serves it, with whole cards only; {counted(room['idle_cards'], 'idle card')}"
    if not room["memory_mib"]:
        return "another plugin serves its slices" if node.get("foreign_slices") else "no request fits"
    size = f"slice {room['profile']}" if room["profile"] else f"{room['memory_mib']} MiB with {room['cores']} cores"
    return f"the largest request that fits is {size}; {counted(room['idle_cards'], 'idle card')}"


def problems(node: Json) -> list[str]:
    return [f"{node['name']} takes no new pods: {problem}" for problem in node["problems"]]


def foreign_slices(node: Json) -> list[str]:
    return [f"{each['resource']}: {each['free']} / {each['count']} free" for each in node.get("foreign_slices", ())]


def notes(card: Json) -> Iterator[str]:
    for instance in card["slices"]:
        yield f"has slice {instance['profile']} at {instance['start']}: {instance['state']} {instance['pod']}".rstrip()
    for share in card.get("held_for", ()):
        size = f"{share['memory_mib']} MiB and {share['cores']} cores" if share["memory_mib"] else "room"
        yield f"holds {size} for {share['pod']}, which waits"
    if card["fault"]:
        yield f"takes no new pods: {card['fault']}"
    if cordon := card.get("cordon"):
        yield f"takes no new pods: it is cordoned since {cordon['since']}: {cordon['reason'] or 'no reason was given'}"
    elif card["cordoned"]:
        yield "takes no new pods: it is cordoned"


def health(card: Json) -> str:
    if card["fault"]:
        return "failed"
    return "cordoned" if card["cordoned"] else "ok"


def place(card: Json) -> str:
    topology = card["topology"]
    return ",".join(f"{name}={topology[name]}" for name in ("link", "numa") if name in topology) or "-"


def age(pod: Json, now_s: float) -> str:
    """In whole minutes, so that `--watch` need not print every second."""
    created_s = seconds_since_1970(pod["created"])
    return "-" if created_s is None else in_whole_units(now_s - created_s)


def in_whole_units(elapsed_s: float) -> str:
    seconds = int(elapsed_s)
    for unit, length_s in _AGE_UNITS:
        if seconds >= 2 * length_s:
            return f"{seconds // length_s}{unit}"
    return "1m" if seconds >= 60 else "<1m"
