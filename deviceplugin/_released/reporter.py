from deviceplugin.node.reports.reporter import Reporter, log

__all__ = ["Reporter", "log"]
