from placement.state.inventory import IsAlive, lock_refusal, read_inventory

__all__ = ["IsAlive", "lock_refusal", "read_inventory"]
