"""DRA claims: kube-scheduler drafts an allocation, and we put our own cards in its place as it is written."""
