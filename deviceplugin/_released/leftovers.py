from deviceplugin.node.leftovers import Leftover, file_leftover, idle_instances

__all__ = ["Leftover", "file_leftover", "idle_instances"]
