"""Showing the memory and cores of cards in their node's allocatable."""
