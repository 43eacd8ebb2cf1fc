"""Somebody else's webhook, which runs after ours and adds a container."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from webhook.certificates import make_ca, make_serving
from webhook.configuration import CONFIGURATIONS


def write_certificate(folder):
    """Write `ca`, `crt` and `key`, and return the CA bundle."""
    ca = make_ca(now := datetime.now(UTC))
    for name, data in zip(("ca", "crt", "key"), (ca.certificate, *make_serving(ca, ["127.0.0.1"], now)), strict=True):
        (folder / name).write_bytes(data)
    return base64.b64encode(ca.certificate).decode()


@contextmanager
def injecting_webhook(plane, namespace, injected, folder):
    """Configurations run in the order of their names, and a test's namespace sorts after ours."""
    patch = base64.b64encode(json.dumps([{"op": "add", "path": "/spec/containers/-", "value": injected}]).encode())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            uid = review.pop("request")["uid"]
            review["response"] = {"uid": uid, "allowed": True, "patchType": "JSONPatch", "patch": patch.decode()}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(review).encode())))
            self.end_headers()
            self.wfile.write(body)

    bundle = write_certificate(folder)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "crt", folder / "key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        webhook = {
            "name": "inject.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }
        plane.client.post(CONFIGURATIONS, {"metadata": {"name": namespace}, "webhooks": [webhook]})
        try:
            yield f"{CONFIGURATIONS}/{namespace}"
        finally:
            plane.client.delete(f"{CONFIGURATIONS}/{namespace}")
            server.shutdown()
