"""The keys that say how to reach the server."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from softsensor.errors import SoftSensorError, unknown_name

PASSWORD, KEY_PASSWORD = "SOFTSENSOR_OPCUA_PASSWORD", "SOFTSENSOR_OPCUA_KEY_PASSWORD"
LOOPBACK = ("127.0.0.1", "::1", "localhost")
_FILES = ("server_certificate", "certificate", "private_key")
ACCESS_KEYS = tuple(f"opcua.{key}" for key in ("endpoint", "security", "user", *_FILES))


@dataclass(frozen=True)
class Access:
    """How to reach the server. It holds no password."""

    endpoint: str
    security: str  # none, sign or encrypt
    user: str | None
    server_certificate: Path | None
    certificate: Path | None
    private_key: Path | None


def read_access(keys: Mapping[str, Any]) -> Access:
    endpoint, user = keys.get("opcua.endpoint", ""), keys.get("opcua.user")
    if "@" in endpoint:
        raise SoftSensorError(
            f"opcua.endpoint must hold no user or password. Give opcua.user, and set {PASSWORD}."
        )
    try:
        url = urlsplit(endpoint)
        is_whole = url.scheme == "opc.tcp" and url.hostname and url.port
    except ValueError:
        is_whole = False
    if not is_whole:
        raise SoftSensorError("Name the server and its port: opcua.endpoint=opc.tcp://HOST:4840.")
    files = {
        key: Path(keys[f"opcua.{key}"]).expanduser() for key in _FILES if f"opcua.{key}" in keys
    }
    is_local = url.hostname in LOOPBACK and not files and not user
    default = "none" if is_local else "encrypt"
    security = choice(keys, "opcua.security", default, ("encrypt", "sign", "none"))
    if security == "none" and files:
        raise SoftSensorError(f"opcua.security=none uses no opcua.{next(iter(files))}.")
    if security != "none" and "server_certificate" not in files:
        raise SoftSensorError(
            "Give the server's certificate, which it is checked against: "
            "opcua.server_certificate=FILE. For a connection with no protection, give "
            "opcua.security=none."
        )
    if ("certificate" in files) != ("private_key" in files):
        raise SoftSensorError("Give both opcua.certificate and opcua.private_key, or neither.")
    return Access(endpoint, security, user, *(files.get(key) for key in _FILES))


def choice(keys: Mapping[str, Any], key: str, default: str, known: tuple[str, ...]) -> str:
    if (value := keys.get(key, default)) not in known:
        raise unknown_name(f"value of {key}", value, known)
    return value
