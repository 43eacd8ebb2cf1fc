"""The fields of a MutatingWebhookConfiguration that we read."""

from urllib.parse import urlsplit

from msgspec import field

from protocol.objects import Object, Record

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


class _Service(Record):
    name: str
    namespace: str


class _ClientConfig(Record):
    ca_bundle: bytes = b""
    url: str = ""
    service: _Service | None = None

    @property
    def host(self) -> str:
        return (
            f"{self.service.name}.{self.service.namespace}.svc" if self.service else urlsplit(self.url).hostname or ""
        )


class _Webhook(Record):
    name: str
    client_config: _ClientConfig


class Configuration(Object):
    webhooks: list[_Webhook] = field(default_factory=list)
