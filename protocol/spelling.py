"""Resource names that are nearly ours."""

from difflib import get_close_matches

from protocol.family import Families


def meant_resource(resource: str, families: Families) -> str:
    """One of ours in the same group that is spelled almost alike. Nothing for a name that is right as it is."""
    group, _, short_name = resource.partition("/")
    if "." in short_name and any(resource.startswith(f"{each.names.count_resource}.") for each in families.values()):
        return ""  # Other plugins name their variants so, as in nvidia.com/gpu.shared.
    ours: dict[str, str] = {}
    for family in families.values():
        names = family.names
        if names.is_served(resource) or resource.startswith(names.profile_prefixes):
            return ""
        if resource in names.resources or resource in names.aliases:
            return ""
        ours |= {name.partition("/")[2]: name for name in sorted(names.resources) if name.startswith(f"{group}/")}
    nearest = get_close_matches(short_name.lower(), ours, n=1, cutoff=0.7)
    return ours[nearest[0]] if nearest else ""
