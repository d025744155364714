"""The address of an MQTT broker, with its credentials. The daemon and the clients both use it."""

import ssl
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from urllib.parse import quote, unquote, urlsplit

LOCAL = "mqtt://127.0.0.1:1883"
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_USUAL_PATH = "/mqtt"


@dataclass(frozen=True)
class Address:
    """A broker's host and port, with the account and the TLS settings to use there."""

    host: str
    port: int
    tls: ssl.SSLContext | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    websocket_path: str | None = field(default=None, repr=False)  # with its query, which may hold a secret

    @classmethod
    def parse(
        cls,
        url: str,
        username: str | None = None,
        password: str | None = None,
        ca_file: str | None = None,
        cert_file: str | None = None,
        key_file: str | None = None,
    ) -> "Address":
        """Reads an mqtt, mqtts, ws or wss URL, which may hold the account. Raises ValueError if it is unusable."""
        parts = urlsplit(url)
        try:
            port = parts.port or _PORTS[parts.scheme]
        except (ValueError, KeyError):
            port = 0
        if parts.scheme not in _PORTS or not parts.hostname or not port:
            raise ValueError(
                "a broker's url is mqtt://HOST[:PORT], or ws://HOST[:PORT][/PATH] for WebSockets; "
                "for TLS, write mqtts:// or wss://"
            )
        has_tls = parts.scheme in ("mqtts", "wss")
        if not has_tls and (ca_file or cert_file):
            raise ValueError("certificates are used only with an mqtts:// url, or a wss:// one")
        tls = tls_context(ssl.Purpose.SERVER_AUTH, ca_file, cert_file, key_file) if has_tls else None
        username, password = username or unquote(parts.username or ""), password or unquote(parts.password or "")
        path = quote(parts.path or _USUAL_PATH, safe="/%") + (parts.query and f"?{parts.query}")
        websocket_path = path if parts.scheme.startswith("ws") else None
        return cls(parts.hostname, port, tls, username or None, password or None, websocket_path)

    def __str__(self) -> str:
        """The URL without its account or path, so that it is safe to log."""
        scheme = ("ws" if self.websocket_path else "mqtt") + ("s" if self.tls else "")
        return f"{scheme}://{joined(self.host, self.port)}"


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tls_context(
    purpose: ssl.Purpose, ca_file: str | None, cert_file: str | None, key_file: str | None
) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=ca_file)
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # never a prompt
    except OSError as error:
        files = ", ".join(filter(None, (ca_file, cert_file, key_file)))
        raise ValueError(f"certificates and an unencrypted key, in PEM, cannot be read from {files}") from error
    return context


def retry_delays() -> Iterator[float]:
    """The seconds to wait before each attempt to reconnect."""
    return chain([0.1, 0.25, 0.5, 1.0], repeat(2.0))
