"""What to offer for a name that the cluster does not have."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest_names(name: str, known: Iterable[str], *, otherwise: str) -> str:
    names = sorted(set(known))
    nearest = [each for each in names if each.startswith(name)][:3] or get_close_matches(name, names, cutoff=0.4)
    return f"the nearest names are {', '.join(nearest)}" if nearest else otherwise
