"""Opens a session with an OPC UA server, whose certificate must be the one that was given."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from cryptography.hazmat.primitives.hashes import SHA256

from softsensor.deploy.live.opcua.access import KEY_PASSWORD, PASSWORD, Access
from softsensor.deploy.live.opcua.certificates import (
    application_uri,
    encoding_of,
    own_pair,
    read_certificate,
)
from softsensor.errors import SoftSensorError

_TIMEOUT = 10  # seconds
_MODES = {"sign": ua.MessageSecurityMode.Sign, "encrypt": ua.MessageSecurityMode.SignAndEncrypt}
_POLICIES = (  # the strongest first; the deprecated ones are not used
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)


@asynccontextmanager
async def connect(access: Access, folder: Path) -> AsyncIterator[Client]:
    """A refusal that no retry can mend is a `SoftSensorError`."""
    client = _client(access)
    certificate = None
    if access.user:
        if not os.environ.get(PASSWORD):
            raise SoftSensorError(f"opcua.user needs a password. Set {PASSWORD}.")
        client.set_user(access.user)
        client.set_password(os.environ[PASSWORD])
    if access.security == "none":
        await _offered(access, ua.MessageSecurityMode.None_)
    else:
        certificate = await _secure(client, access, folder)
    try:
        await client.connect()
    except ua.UaStatusCodeError as error:
        name = ua.StatusCode(error.code).name
        if name.startswith(("BadUser", "BadIdentity")):
            raise SoftSensorError(
                f"The server refuses the login ({name}). Check opcua.user and {PASSWORD}."
            ) from error
        if name.startswith(("BadCertificate", "BadSecurity")):
            raise SoftSensorError(_untrusted(certificate, name)) from error
        raise
    except AssertionError as error:  # asyncua's, when the answer to OpenSecureChannel is a fault
        raise SoftSensorError(_untrusted(certificate, "it refuses the secure channel")) from error
    except ConnectionError as error:  # some servers hang up without a word, but so does an outage
        if certificate is None:
            raise
        raise ConnectionError(_untrusted(certificate, "it hangs up")) from error
    try:
        yield client
    finally:
        await client.disconnect()


def _untrusted(certificate: Path | None, sign: str) -> str:
    if certificate is None:
        return f"The server accepts no unprotected session ({sign}). Give opcua.security=encrypt."
    return (
        f"The server does not accept the client's certificate ({sign}). The server must trust "
        f"{certificate}: its administrator will find it among the rejected certificates. Both "
        "that and the server's own must be in date."
    )


def _client(access: Access) -> Client:
    client = Client(access.endpoint, timeout=_TIMEOUT, watchdog_intervall=_TIMEOUT)
    client.name = client.description = "softsensor"
    client.application_uri = f"urn:{socket.gethostname()}:softsensor"
    client.session_timeout = 60_000  # so that a killed run does not hold a session for an hour
    return client


async def _offered(access: Access, mode: ua.MessageSecurityMode) -> list[ua.EndpointDescription]:
    endpoints = await _client(access).connect_and_get_server_endpoints()
    if offered := [endpoint for endpoint in endpoints if endpoint.SecurityMode == mode]:
        return offered
    modes = {endpoint.SecurityMode for endpoint in endpoints}
    others = [name for name, each in _MODES.items() if each in modes] or ["none"]
    raise SoftSensorError(
        f"The server does not offer opcua.security={access.security}, only {' and '.join(others)}."
    )


async def _secure(client: Client, access: Access, folder: Path) -> Path:
    """Returns the path of the client's certificate."""
    certificate, key = access.certificate, access.private_key
    if certificate is None or key is None:
        certificate, key = await own_pair(folder / "pki")
    trusted = await read_certificate(Path(str(access.server_certificate)))
    own = await read_certificate(certificate)
    client.application_uri = application_uri(own) or client.application_uri

    mode = _MODES[access.security]
    offered = {endpoint.SecurityPolicyUri: endpoint for endpoint in await _offered(access, mode)}
    policy = next((policy for policy in _POLICIES if policy.URI in offered), None)
    if policy is None:
        raise SoftSensorError(
            "The server offers only deprecated security policies. Turn on Basic256Sha256 there."
        )
    # This only words the error. What protects the channel is that it is keyed to `trusted`.
    shown = uacrypto.x509_from_der(offered[policy.URI].ServerCertificate)
    if shown != trusted:
        raise SoftSensorError(
            f"The server's certificate is not the one in {access.server_certificate}. Its SHA-256 "
            f"is {shown.fingerprint(SHA256()).hex() if shown else 'missing'}. If the server has a "
            "new one, get it from its administrator."
        )
    try:
        await client.set_security(
            policy,
            uacrypto.der_from_x509(own),
            uacrypto.CertProperties(key, encoding_of(key), os.environ.get(KEY_PASSWORD) or None),
            server_certificate=uacrypto.der_from_x509(trusted),
            mode=mode,
        )
    except (OSError, TypeError, ValueError) as error:
        raise SoftSensorError(
            f"Cannot read the private key {key}. If it has a password, set {KEY_PASSWORD}."
        ) from error
    client.certificate_validator = CertificateValidator(CertificateValidatorOptions.TIME_RANGE)
    return certificate
