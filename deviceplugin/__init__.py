"""The node agent: it tells the kubelet and the scheduler what exists, and hands devices over."""
