"""This installation's certificate authority, which only its guests trust. All calls block."""

import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sandbin._native import make_memory_file

Key = ec.EllipticCurvePrivateKey


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _draft(subject: x509.Name, key: Key, days: int, *, signs: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(True, False, False, False, False, signs, signs, False, False)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(signs, 0 if signs else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _as_pem(key: Key, certificate: x509.Certificate) -> bytes:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private + certificate.public_bytes(pem)


def make_authority() -> bytes:
    """Create a certificate authority, and return its key followed by its certificate, as PEM."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name(f"sandbin {secrets.token_hex(4)}")
    draft = _draft(name, key, 365 * 50, signs=True).issuer_name(name)
    return _as_pem(key, draft.sign(key, hashes.SHA256()))


def impersonate(authority: bytes, host: str) -> ssl.SSLContext:
    """Return a TLS server context for `host`. It rejects handshakes for any other name."""
    signer = serialization.load_pem_private_key(authority, None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    own: x509.GeneralName
    try:
        own, names = x509.IPAddress(ipaddress.ip_address(host)), ("", host)
    except ValueError:
        own, names = x509.DNSName(host), (host, host)
    key = ec.generate_private_key(ec.SECP256R1())
    draft = (
        _draft(_name(host[-64:]), key, 30, signs=False)
        .issuer_name(x509.load_pem_x509_certificate(authority).subject)
        .add_extension(x509.SubjectAlternativeName([own]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
    )

    def check_name(_: object, name: str | None, __: object) -> int | None:
        agrees = (name or "").lower().removesuffix(".") in names
        return None if agrees else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    context.set_alpn_protocols(["http/1.1"])
    context.sni_callback = check_name
    with open(make_memory_file(b"certificate"), "wb", buffering=0) as file:  # ssl reads only files
        file.write(_as_pem(key, draft.sign(signer, hashes.SHA256())))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
