from deviceplugin.kubelet.service import PluginService, log

__all__ = ["PluginService", "log"]
