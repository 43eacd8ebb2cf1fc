"""The node's side of the limiter: its files, and the commands that it is given."""
