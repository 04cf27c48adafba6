"""Gives a node its TLS certificate, for Roost's links, Ray and Redis.

Every node derives the same authority from the cluster's token, and signs its own certificate with
it. So no file passes between machines, and a certificate proves that its holder knows the token.
For the same reason nothing expires: whoever has the token could sign a new one. Changing the token
withdraws them all.
"""

import hashlib
import ipaddress
import socket
import ssl
from datetime import UTC, datetime
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from actors.provision.files import write_private
from actors.runtime.node_environment import TlsFiles, tls_files

# Ray's gRPC does not take Ed25519 certificates.
_CURVE = ec.SECP256R1()
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Roost cluster")])
_NODE = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Roost node")])
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
# The start suits a machine whose clock is wrong. The end is RFC 5280's date for "never".
_START = datetime(1970, 1, 1, tzinfo=UTC)
_END = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_HANDSHAKE_SECONDS = 1.5


def issue(folder: Path, token: str, *addresses: str) -> TlsFiles:
    """Write a new key into a node's folder, with a certificate for `addresses` and its interfaces.

    An address is an IP address or a host name. The certificate serves both ends of a connection.
    """
    authority, key = _authority_key(token), ec.generate_private_key(_CURVE)
    names = map(_alternative_name, dict.fromkeys((*addresses, *_interfaces(), *_LOOPBACK)))
    purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        _draft(_NODE, key, authority)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files = tls_files(folder)
    files.key.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(files.authority, _sign(_draft(_AUTHORITY, authority, authority), authority))
    write_private(files.certificate, _sign(certificate, authority))
    write_private(files.key, private.decode())
    return files


def ray_variables(files: TlsFiles) -> dict[str, str]:
    """Return the variables that make each of Ray's gRPC servers and clients use mutual TLS."""
    return {
        "RAY_USE_TLS": "1",
        "RAY_TLS_CA_CERT": str(files.authority),
        "RAY_TLS_SERVER_CERT": str(files.certificate),
        "RAY_TLS_SERVER_KEY": str(files.key),
    }


def knows_token(token: str, host: str, port: int) -> bool | None:
    """Whether the certificate at that port comes from this token. None if it shows none."""
    authority = _authority_key(token)
    pem = _sign(_draft(_AUTHORITY, authority, authority), authority)
    context = ssl.create_default_context(cadata=pem)
    context.check_hostname = False
    try:
        with socket.create_connection((host, port), _HANDSHAKE_SECONDS) as plain:
            context.wrap_socket(plain).close()
    except ssl.SSLCertVerificationError:
        return False
    except OSError:
        return None
    return True


def _authority_key(token: str) -> ec.EllipticCurvePrivateKey:
    # Anyone who connects sees a certificate, and can test guesses at the token against it.
    seed = hashlib.scrypt(token.encode(), salt=b"roost authority", n=2**14, r=8, p=1, dklen=31)
    return ec.derive_private_key(int.from_bytes(seed) + 1, _CURVE)  # Below the curve's order.


def _interfaces() -> list[str]:
    """Other nodes may reach this one by another address than the one it goes by."""
    found = [each for interface in psutil.net_if_addrs().values() for each in interface]
    return [each.address for each in found if each.family == socket.AF_INET]


def _alternative_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(address))
    except ValueError:
        return x509.DNSName(address.encode("idna").decode())


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    """Python 3.13 and later refuse a certificate that lacks these extensions."""
    is_authority = key is authority
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key())
    return (
        x509.CertificateBuilder(
            _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), _START, _END
        )
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(signer, critical=False)
    )


def _sign(draft: x509.CertificateBuilder, authority: ec.EllipticCurvePrivateKey) -> str:
    signed = draft.sign(authority, hashes.SHA256())
    return signed.public_bytes(serialization.Encoding.PEM).decode()
