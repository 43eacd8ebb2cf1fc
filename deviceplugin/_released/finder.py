from deviceplugin.kubelet.finder import Finder

__all__ = ["Finder"]
