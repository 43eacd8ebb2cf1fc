from protocol.codecs.tree import MAX_TREE_BYTES, Consumer, encode_tree

__all__ = ["MAX_TREE_BYTES", "Consumer", "encode_tree"]
