"""The doctor's checks of a switch from HAMi."""

__all__: list[str] = []
