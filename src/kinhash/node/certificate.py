"""The relay's own certificate, and a node's trust in the one that the agreement pins."""

import ipaddress
import ssl
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from kinhash.data.files import write_private
from kinhash.errors import KinhashError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LIFE = timedelta(days=3650)


def own_certificate(folder: Path, names: Iterable[str]) -> tuple[Path, Path]:
    """The folder's certificate and key. They are made once, for these names and for loopback."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    wanted = list(dict.fromkeys(map(_general_name, (*names, *LOOPBACK))))
    if not certificate.exists():
        private = ec.generate_private_key(ec.SECP256R1())
        write_private(key, private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        write_private(certificate, _self_signed(private, wanted).public_bytes(Encoding.PEM))
    covered = names_in(certificate.read_text())
    if missing := [str(name.value) for name in wanted if str(name.value) not in covered]:
        raise KinhashError(
            f"{certificate} is for {', '.join(covered)}, not {missing[0]}. Delete it to get a new "
            "one, and amend the agreements that pin it"
        )
    return certificate, key


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not name.isascii() or not name.replace("-", "").replace(".", "").isalnum():
            raise KinhashError(
                f"{name!r} is not a host's name or address; give one such as relay.example.org"
            ) from None
        return x509.DNSName(name.lower())


def _self_signed(
    key: ec.EllipticCurvePrivateKey, names: list[x509.GeneralName]
) -> x509.Certificate:
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "kinhash relay")])
    start = datetime.now(UTC) - timedelta(days=1)  # A member's clock may be slow.
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + _LIFE)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )


def names_in(certificate: str) -> list[str]:
    """The names and addresses for which a PEM certificate holds."""
    try:
        extensions = x509.load_pem_x509_certificate(certificate.encode()).extensions
        return [
            str(name.value)
            for name in extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        ]
    except (ValueError, x509.ExtensionNotFound) as error:
        raise KinhashError(f"the relay's certificate cannot be used: {error}") from error


def read_to_pin(path: Path) -> str:
    """A relay's certificate, as an agreement holds it."""
    try:
        text = path.read_text(encoding="ascii")
    except (OSError, ValueError) as error:
        raise KinhashError(f"cannot read the certificate {path}: {error}") from error
    if "PRIVATE KEY" in text:
        raise KinhashError(f"{path} holds a private key; give the certificate alone")
    names_in(text)
    return text


def trusting(pinned: str | None) -> ssl.SSLContext:
    """Trust the pinned certificate alone, or without one, the system's authorities."""
    if pinned is None:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An authority may have issued it.
    try:
        context.load_verify_locations(cadata=pinned)
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise KinhashError(f"the agreement's certificate is not a PEM file: {error}") from error
    return context
