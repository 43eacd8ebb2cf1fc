from deviceplugin.kubelet.endpoint import Endpoint, log

__all__ = ["Endpoint", "log"]
