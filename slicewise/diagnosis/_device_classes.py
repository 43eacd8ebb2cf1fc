from slicewise.diagnosis.release.device_classes import mapped_resources, why_stopped

__all__ = ["mapped_resources", "why_stopped"]
