from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store

from tests.unit.wire import running, until
from webhook.certificates import CA_LIFETIME, KeyPair, make_ca, renewed
from webhook.trust import TrustKeeper

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HOSTS = ["slicewise-scheduler.kube-system.svc"]
NONE = KeyPair(b"", b"")


def chain_length(ca, serving, at=NOW, host=HOSTS[0]):
    trusted = Store(x509.load_pem_x509_certificates(ca.certificate))
    verifier = PolicyBuilder().store(trusted).time(at).build_server_verifier(x509.DNSName(host))
    return len(verifier.verify(x509.load_pem_x509_certificate(serving.certificate), []))


@pytest.fixture
def made():
    return renewed(NONE, NONE, HOSTS, NOW)


def test_a_sound_pair_is_kept(made):
    assert chain_length(*made) == 2
    assert renewed(*made, HOSTS, NOW + timedelta(days=300)) == made


def test_the_certificate_is_renewed_under_the_same_ca(made):
    ca, serving = renewed(*made, HOSTS, NOW + timedelta(days=340))
    assert ca == made[0]
    assert chain_length(ca, serving, NOW + timedelta(days=600)) == 2


def test_a_new_host_gets_a_new_certificate(made):
    assert chain_length(*renewed(*made, ["other.example"], NOW), host="other.example") == 2


def test_a_new_ca_s_bundle_still_trusts_the_certificate_in_use(made):
    late = NOW + CA_LIFETIME - timedelta(days=366)
    in_use = renewed(*made, HOSTS, late)
    ca, serving = renewed(*in_use, HOSTS, late := late + timedelta(days=2))
    assert ca.key != in_use[0].key
    assert chain_length(ca, serving, late) == chain_length(ca, in_use[1], late) == 2


@pytest.mark.parametrize("damage", ["junk", "another CA", "another key"])
def test_a_damaged_secret_is_repaired(made, damage):
    other = make_ca(NOW)
    ca = {"junk": KeyPair(b"x", b"y"), "another CA": other, "another key": KeyPair(made[0].certificate, other.key)}
    assert chain_length(*renewed(ca[damage], made[1], HOSTS, NOW)) == 2


def test_a_host_that_no_certificate_can_name_is_reported_and_ends_nothing(run):
    async def answer(request):
        return web.json_response({"webhooks": [{"name": "w", "clientConfig": {"url": "https://bücher.example/"}}]})

    async def work(api, requests):
        keeper = TrustKeeper(api, secret="ns/s", configuration="c", serve=None)
        async with running(keeper):
            await until(lambda: "no certificate can be made for 'bücher.example'" in keeper.problem)

    run(answer, work)
