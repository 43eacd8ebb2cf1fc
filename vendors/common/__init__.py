"""What every vendor builds on."""

__all__: list[str] = []
