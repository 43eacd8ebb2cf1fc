from deviceplugin.node.settings import AgentSettings

__all__ = ["AgentSettings"]
