"""Who goes next, which cards are kept for a job that has waited, and who must give back what was lent."""

__all__: list[str] = []
