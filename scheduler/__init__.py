"""The kube-scheduler extender: its routes, binding and node handshakes."""
