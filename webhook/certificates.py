"""Making and checking a private CA and a serving certificate."""

import ipaddress
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CA_LIFETIME = timedelta(days=3650)
SERVING_LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=30)

_CLOCK_SKEW = timedelta(hours=1)


class KeyPair(NamedTuple):
    """Both in PEM. A CA's certificate may be followed by its predecessor's, which clients should still trust."""

    certificate: bytes
    key: bytes


def make_ca(now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name("slicewise-ca")
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=True,
        crl_sign=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = (
        _builder(name, key, now, CA_LIFETIME)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    return _pem(certificate, key)


def make_serving(ca: KeyPair, hosts: Sequence[str], now: datetime) -> KeyPair:
    ca_key = serialization.load_pem_private_key(ca.key, None)
    if not isinstance(ca_key, ec.EllipticCurvePrivateKey):
        raise ValueError("the CA's key is not an elliptic-curve key")
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name("slicewise"), key, now, SERVING_LIFETIME)
        .issuer_name(x509.load_pem_x509_certificates(ca.certificate)[0].subject)
        .add_extension(_alternative_names(hosts), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    return _pem(certificate, key)


def renewed(ca: KeyPair, serving: KeyPair, hosts: Sequence[str], now: datetime) -> tuple[KeyPair, KeyPair]:
    """Keep what is sound, and replace what is missing, corrupt, about to expire or made for other hosts."""
    authority = _load(ca)
    if authority is None or authority.not_valid_after_utc - now < SERVING_LIFETIME:
        successor = make_ca(now)
        still_trusted = authority.public_bytes(serialization.Encoding.PEM) if authority else b""
        ca = KeyPair(successor.certificate + still_trusted, successor.key)
    elif _serves(_load(serving), authority, hosts, now):
        return ca, serving
    return ca, make_serving(ca, hosts, now)


def _serves(leaf: x509.Certificate | None, authority: x509.Certificate, hosts: Sequence[str], now: datetime) -> bool:
    if leaf is None or leaf.not_valid_after_utc - now < RENEW_BEFORE:
        return False
    try:
        leaf.verify_directly_issued_by(authority)
        return leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value == _alternative_names(hosts)
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return False


def _load(pair: KeyPair) -> x509.Certificate | None:
    try:
        certificate = x509.load_pem_x509_certificates(pair.certificate)[0]
        key = serialization.load_pem_private_key(pair.key, None)
    except (ValueError, TypeError):
        return None
    matches = isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key()
    return certificate if matches else None


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: datetime, lifetime: timedelta
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    def general_name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return x509.SubjectAlternativeName(map(general_name, hosts))


def _pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> KeyPair:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return KeyPair(certificate.public_bytes(pem), private)
