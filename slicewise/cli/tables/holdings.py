"""The tables of pods, of gangs and of namespaces."""

from slicewise.cli.tables import words
from slicewise.cluster.report import Json
from slicewise.terminal import fitted


def pod_table(pods: list[Json], *, width: int, now_s: float) -> list[str]:
    rows = [(pod["pod"], pod["node"] or "(waits)", _size(pod), _use(pod), words.age(pod, now_s)) for pod in pods]
    return fitted([("POD", "NODE", "HAS OR ASKS", "USED MIB", "AGE"), *rows], width, may_cut=(1, 2, 0)) if pods else []


def _size(pod: Json) -> str:
    devices = pod["devices"]
    if not devices:
        return ", ".join(f"{_short(resource)} {quantity}" for resource, quantity in pod["asks"].items())
    memory_mib, cores = (sum(device[key] for device in devices) for key in ("memory_mib", "cores"))
    return f"{memory_mib} MiB, {cores} cores" + (f" on {len(devices)} devices" if len(devices) > 1 else "")


def _use(pod: Json) -> object:
    reported = [device["used_memory_mib"] for device in pod["devices"] if device["used_memory_mib"] is not None]
    return sum(reported) if reported else "-"


def gang_table(gangs: list[Json], *, width: int) -> list[str]:
    rows = [
        (gang["name"], gang["state"], gang["size"] or "?", gang["bound"], gang["waiting"], _where_or_why(gang))
        for gang in gangs
    ]
    headings = "GANG", "STATE", "SIZE", "BOUND", "WAITING", "WHERE OR WHY"
    return fitted([headings, *rows], width, may_cut=(5, 0)) if gangs else []


def _where_or_why(gang: Json) -> str:
    return gang["problem"] or ", ".join(gang["nodes"]) or "-"


def namespace_table(namespaces: list[Json], *, width: int) -> list[str]:
    """A row for each family, since their MiB do not add up; and then one for each limit of each quota."""
    totals = [
        (namespace["name"], family, total["pods"], total["memory_mib"], total["cores"])
        for namespace in namespaces
        for family, total in namespace["families"].items()
    ]
    quotas = [
        (namespace["name"], quota["name"], quota["resource"], f"{quota['used']} / {quota['limit']}")
        for namespace in namespaces
        for quota in namespace["quotas"] or ()
    ]
    lines = fitted([("NAMESPACE", "FAMILY", "PODS", "MIB", "CORES"), *totals], width, may_cut=(0,)) if totals else []
    if quotas:
        lines += ["", *fitted([("NAMESPACE", "QUOTA", "RESOURCE", "USED"), *quotas], width, may_cut=(1, 0))]
    if any(namespace["quotas"] is None for namespace in namespaces):
        lines.append("Quotas are not readable.")
    return lines if totals else lines[1:]


def _short(resource: str) -> str:
    return resource.rpartition("/")[2]
