"""The way to the API server: kubeconfigs, logins, proxies and pools of connections."""
