from deviceplugin.node.reporter import Reporter, log

__all__ = ["Reporter", "log"]
