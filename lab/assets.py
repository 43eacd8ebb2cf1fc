"""The chart and the examples, in a checkout or in an installed wheel."""

from pathlib import Path


def asset(name: str) -> Path:
    root = Path(__file__).resolve().parent.parent
    return (
        root / name
        if (root / "pyproject.toml").exists() and (root / name).exists()
        else root / "slicewise_assets" / name
    )
