"""Real etcd, kube-apiserver, kube-controller-manager and default kube-scheduler."""

import json
import secrets
from datetime import UTC, datetime
from pathlib import Path

from lab.client import Client
from lab.processes import Processes, free_ports, run
from protocol.dra.names import GROUP as DRA_GROUP
from webhook.certificates import make_ca, make_serving

SERVICE_RANGE = "10.96.0.0/24"
API_SERVICE_IP = "10.96.0.1"


class ControlPlane:
    """On loopback, it expects stand-in kubelets. On another address, it is set up for a real one."""

    def __init__(self, folder: Path, tools: Path, processes: Processes, *, address: str = "127.0.0.1") -> None:
        self.folder = folder
        self.tools = tools
        self.processes = processes
        self.more_api_flags: dict[str, str] = {}
        self.feature_gates = ""
        """For every component, as in A=true,B=true."""
        self._address = address
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self._url = f"https://{address}:{self.port}"
        self._ca = folder / "ca.crt"

        now = datetime.now(UTC)
        ca = make_ca(now)
        serving = make_serving(ca, [address, API_SERVICE_IP], now)
        token = secrets.token_hex(16)
        self._ca.write_bytes(ca.certificate)
        (folder / "api.crt").write_bytes(serving.certificate)
        (folder / "api.key").write_bytes(serving.key)
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.client = self.client_for(token)
        self.kubeconfig = self.kubeconfig_for("admin", token)

    def start(self, *, with_controllers: bool = True) -> None:
        client_url, peer_url = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        self._start(
            "etcd",
            data_dir="etcd",
            unsafe_no_fsync="true",
            listen_client_urls=client_url,
            advertise_client_urls=client_url,
            listen_peer_urls=peer_url,
        )
        self.start_api_server()
        if not with_controllers:
            return
        self._start("kube-scheduler", kubeconfig=self.kubeconfig, leader_elect="false", secure_port=0)
        # Stand-in kubelets send no heartbeats.
        self.start_controllers("*,-node-lifecycle-controller" if self._on_loopback else "*")

    def start_controllers(self, which: str) -> None:
        self._start(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            leader_elect="false",
            secure_port=0,
            kube_api_qps=200,
            kube_api_burst=400,
            root_ca_file=self._ca,
            service_account_private_key_file="api.key",
            flex_volume_plugin_dir="flex",
            controllers=which,
        )

    def serves_dra(self) -> bool:
        return DRA_GROUP in self.client.get("/")["paths"]

    def start_api_server(self) -> None:
        self._start(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{self._etcd_port}",
            bind_address=self._address,
            advertise_address=self._address,
            secure_port=self.port,
            tls_cert_file="api.crt",
            tls_private_key_file="api.key",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            allow_privileged="true",
            service_account_issuer="lab",
            service_account_key_file="api.key",
            service_account_signing_key_file="api.key",
            service_cluster_ip_range=SERVICE_RANGE,
            kubelet_preferred_address_types="InternalIP",
            enable_aggregator_routing="true",  # With no kube-proxy, webhooks must be called at their endpoints.
            endpoint_reconciler_type="none",
            disable_admission_plugins="TaintNodesByCondition,ServiceAccount" if self._on_loopback else "",
            **self.more_api_flags,
        )
        self.processes.wait_for("the API server", lambda: self.client.get("/readyz"))

    def client_for(self, token: str) -> Client:
        return Client(self._url, ca=self._ca, token=token)

    def token_for(self, namespace: str, service_account: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        token: str = self.client.post(path, {"spec": {"expirationSeconds": 30 * 86400}})["status"]["token"]
        return token

    def kubeconfig_for(self, name: str, token: str, *, url: str = "") -> Path:
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "lab", "cluster": {"server": url or self._url, "certificate-authority": str(self._ca)}}
            ],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "current-context": "lab",
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config, indent=2))
        return path

    @property
    def tool_env(self) -> dict[str, str]:
        """Keeps kubectl and Helm on this cluster, and out of the user's home."""
        homes = ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME")
        return {"KUBECONFIG": str(self.kubeconfig), **dict.fromkeys(homes, str(self.folder / "cache"))}

    def kubectl(self, *args: str | Path, stdin: str | None = None) -> str:
        return run([self.tools / "kubectl", *args], stdin=stdin, env=self.tool_env)

    def helm(self, *args: str | Path, stdin: str | None = None) -> str:
        return run([self.tools / "helm", *args], stdin=stdin, env=self.tool_env)

    @property
    def _on_loopback(self) -> bool:
        return self._address.startswith("127.")

    def _start(self, program: str, **flags: object) -> None:
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        if self.feature_gates and program != "etcd":
            arguments.append(f"--feature-gates={self.feature_gates}")
        # etcd 3.4 refuses to run on Arm unless told that this is meant.
        self.processes.start(program, [self.tools / program, *arguments], env={"ETCD_UNSUPPORTED_ARCH": "arm64"})
