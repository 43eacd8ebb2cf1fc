from deviceplugin.kubelet.allocator import Allocator, HandOver, log

__all__ = ["Allocator", "HandOver", "log"]
