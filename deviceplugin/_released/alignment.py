from deviceplugin.kubelet.alignment import misalignment, preferred_tokens

__all__ = ["misalignment", "preferred_tokens"]
