"""From a pod's DRA claims to requests that the one fit can place."""

__all__: list[str] = []
