from deviceplugin.node.reports.publisher import Publisher, log

__all__ = ["Publisher", "log"]
