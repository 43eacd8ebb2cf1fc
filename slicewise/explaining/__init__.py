"""Where a pod runs or why it waits, as `explain` and the dashboard both say it."""
