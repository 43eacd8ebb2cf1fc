from deviceplugin.node.view import NodeView, Snapshot, log, tenants_of

__all__ = ["NodeView", "Snapshot", "log", "tenants_of"]
