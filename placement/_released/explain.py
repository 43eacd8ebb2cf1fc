from placement.search.explain import MAX_EXPLAINED_CLAIMS, refusal_messages

__all__ = ["MAX_EXPLAINED_CLAIMS", "refusal_messages"]
