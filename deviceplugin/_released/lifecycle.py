from deviceplugin.node.lifecycle import LifeCycle

__all__ = ["LifeCycle"]
