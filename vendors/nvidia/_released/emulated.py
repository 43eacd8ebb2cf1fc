from vendors.nvidia.hardware.emulated import MODELS, EmulatedCards

__all__ = ["MODELS", "EmulatedCards"]
