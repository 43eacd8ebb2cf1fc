"""AWS's Inferentia and Trainium devices."""

__all__: list[str] = []
