"""What containers and strangers use of the devices, and the limits that they are held to."""

__all__: list[str] = []
