"""Servers on loopback that record how a client reaches them: an API server's door, and proxies."""

import asyncio
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

HOST_NAME = "cluster.test"
"""Only the proxies here know it."""


class Certificate:
    """With no key usage and no key identifiers, like those of MicroK8s."""

    def __init__(self, folder, name, *, issuer=None, is_ca=False, hosts=()):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        issuer, now = issuer or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            issuer._subject,
            self._subject,
            self._key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + timedelta(days=1),
        ).add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        if hosts:
            names = [x509.IPAddress(ip_address(host)) if host[0].isdigit() else x509.DNSName(host) for host in hosts]
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        pem = serialization.Encoding.PEM
        self.path, self.key_path = folder / f"{name}.crt", folder / f"{name}.key"
        self.path.write_bytes(builder.sign(issuer._key, hashes.SHA256()).public_bytes(pem))
        self.key_path.write_bytes(
            self._key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )


@dataclass(frozen=True)
class Visit:
    server: str = "main"
    path: str = "/api/v1/nodes"
    authorization: str | None = "Bearer t"
    certificate: str | None = None
    impersonation: tuple = ()
    compression: bool = True
    proxy: str | None = None


class InThread:
    """A server with an event loop of its own, so that the test is free to wait."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


class Loopback(InThread):
    def __init__(self, folder):
        self.ca = Certificate(folder, "ca", is_ca=True)
        self.visits = []
        self.accepts = lambda visit: True
        self.crowd = None
        """A barrier at which refused requests wait for each other."""
        self._proxied = {}
        self._runners = []
        self._listeners = []

    def tls(self, certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate.path, certificate.key_path)
        context.load_verify_locations(self.ca.path)
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def api_server(self, name, tls):
        """Returns its port."""

        async def answer(request):
            if request.path.endswith("/version"):  # It is open to all, and only makes kubectl log in.
                response = web.json_response({})
                response.force_close()
                return response
            visit = self._describe(name, request)
            self.visits.append(visit)
            if not self.accepts(visit):
                if self.crowd:
                    await self.crowd.wait()
                return web.json_response({"kind": "Status", "code": 401, "message": "Unauthorized"}, status=401)
            response = web.json_response({"metadata": {"resourceVersion": "1"}, "items": []})
            response.force_close()
            return response

        return self.serve(answer, tls)

    def serve(self, answer, tls):
        async def start():
            runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.1)
            self._runners.append(runner)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            return runner.addresses[0][1]

        return self._call(start())

    def proxy(self, kind):
        """Returns the port of an `http` or a `socks5` proxy, which takes each host for this one."""
        greet = {"http": _greet_http, "socks5": _greet_socks}[kind]

        async def relay(reader, writer):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", await greet(reader, writer))
            self._proxied[far_writer.get_extra_info("sockname")] = kind
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

        listener = self._call(asyncio.start_server(relay, "127.0.0.1", 0, family=socket.AF_INET))
        self._listeners.append(listener)
        return listener.sockets[0].getsockname()[1]

    def _describe(self, name, request):
        certificate = request.transport.get_extra_info("peercert")
        headers = [(key.lower(), value) for key, value in request.headers.items()]
        return Visit(
            server=name,
            path=request.path,
            authorization=request.headers.get("Authorization"),
            certificate=certificate["subject"][0][0][1] if certificate else None,
            impersonation=tuple(sorted(header for header in headers if header[0].startswith("impersonate"))),
            compression="gzip" in request.headers.get("Accept-Encoding", ""),
            proxy=self._proxied.pop(request.transport.get_extra_info("peername"), None),
        )

    async def _stop(self):
        for listener in self._listeners:
            listener.close()
        for runner in self._runners:
            await runner.cleanup()


async def _greet_http(reader, writer):
    target = (await reader.readuntil(b"\r\n\r\n")).split()[1]
    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
    return int(target.rpartition(b":")[2])


async def _greet_socks(reader, writer):
    _, methods = await reader.readexactly(2)
    await reader.readexactly(methods)
    writer.write(b"\x05\x00")
    *_, address_kind = await reader.readexactly(4)
    await reader.readexactly(4 if address_kind == 1 else (await reader.readexactly(1))[0])
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return port


async def _copy(reader, writer):
    with suppress(ConnectionError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
    writer.close()
