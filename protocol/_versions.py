"""The order of one object's resourceVersions."""


def is_newer(version: str, *, than: str) -> bool:
    """Versions are numbers of any length, written as text."""
    return (len(version), version) > (len(than), than)
