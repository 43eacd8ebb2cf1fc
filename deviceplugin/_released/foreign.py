from deviceplugin.node.usage.foreign import STEP_MIB, foreign_memory, worth_reporting

__all__ = ["STEP_MIB", "foreign_memory", "worth_reporting"]
