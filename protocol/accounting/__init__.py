"""What a pod asks for, who in it holds which device, and what that adds up to. `protocol.booking` has the sum."""

__all__: list[str] = []
