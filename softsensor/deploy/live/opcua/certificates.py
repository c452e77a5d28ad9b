"""Reads certificates, and makes the client's own."""

import logging
import socket
from datetime import UTC, datetime
from pathlib import Path

from asyncua.crypto import cert_gen, uacrypto
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID

from softsensor import storage
from softsensor.errors import SoftSensorError

_DAYS = 5 * 365  # each new certificate needs a visit to the server's administrator

log = logging.getLogger(__name__)


async def own_pair(folder: Path) -> tuple[Path, Path]:
    """The self-signed certificate and its key, which are made if they are absent.

    The server trusts this very certificate, so it is kept on a host of any name until it expires.
    """
    certificate, key = folder / "certificate.der", folder / "private_key.pem"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if all(file.is_file() and file.stat().st_size for file in (certificate, key)):
        if (await read_certificate(certificate)).not_valid_after_utc > datetime.now(UTC):
            return certificate, key
        log.warning("The client's certificate has expired.")
    certificate.unlink(missing_ok=True)  # so that a kill leaves none beside another's key
    private, host = cert_gen.generate_private_key(), socket.gethostname()
    uri = f"urn:{host}:softsensor"
    names = [x509.UniformResourceIdentifier(uri), x509.DNSName(host)]
    made = cert_gen.generate_self_signed_app_certificate(
        private, "softsensor", {}, names, [ExtendedKeyUsageOID.CLIENT_AUTH], _DAYS
    )
    storage.write_atomically(key, cert_gen.dump_private_key_as_pem(private), durable=True)
    storage.write_atomically(certificate, uacrypto.der_from_x509(made), durable=True)
    log.warning("Made a new client certificate. The server must trust %s.", certificate)
    return certificate, key


async def read_certificate(path: Path) -> x509.Certificate:
    try:
        return await uacrypto.load_certificate(path, encoding_of(path))
    except (OSError, ValueError) as error:
        raise SoftSensorError(f"Cannot read {path} as a certificate in PEM or DER.") from error


def application_uri(certificate: x509.Certificate) -> str | None:
    """The one that a client with this certificate must give."""
    for extension in certificate.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            uris = extension.value.get_values_for_type(x509.UniformResourceIdentifier)
            return uris[0] if uris else None
    return None


def encoding_of(path: Path) -> str:
    """Files named .crt and .key come in both."""
    return "pem" if b"-----BEGIN" in path.read_bytes() else "der"
