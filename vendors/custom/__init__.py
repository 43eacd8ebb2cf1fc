"""The device families that an operator describes in the device config."""

__all__: list[str] = []
