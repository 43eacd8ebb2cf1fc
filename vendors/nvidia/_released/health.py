from vendors.nvidia.hardware.health import FIRST_QUARANTINE_S, LONGEST_QUARANTINE_S, Quarantine, XidRules

__all__ = ["FIRST_QUARANTINE_S", "LONGEST_QUARANTINE_S", "Quarantine", "XidRules"]
