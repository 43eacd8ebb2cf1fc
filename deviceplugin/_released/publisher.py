from deviceplugin.node.publisher import Publisher, log

__all__ = ["Publisher", "log"]
