"""Evicting the pods of a card whose hardware has failed."""
