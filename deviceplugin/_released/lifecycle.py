from deviceplugin.node.instances.lifecycle import LifeCycle

__all__ = ["LifeCycle"]
