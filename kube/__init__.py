"""The API server: requests, list-and-watch, and the node lock."""
