from deviceplugin.node.checkpoint import FORMAT_VERSION, Answer, Checkpoint, log

__all__ = ["FORMAT_VERSION", "Answer", "Checkpoint", "log"]
