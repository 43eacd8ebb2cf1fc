"""What could be won back: stranded, idle and oversized cards."""
