"""The settings, by section. Every key has a default."""

import ipaddress
import os
import re
import ssl
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tomd.clients.address import Address, tls_context
from tomd.clients.address import joined as joined
from tomd.clients.messages import EVENTS, Format
from tomd.daemon.mqtt.topics import is_topic
from tomd.daemon.privacy.policy import Privacy, PrivacyPolicy
from tomd.daemon.sources.source import Source, check_topics
from tomd.inference.llm.settings import LlmSettings
from tomd.inference.tracking.admission import IngestRules, Positive
from tomd.inference.tracking.trips import TripRules

_NATS_URL = re.compile(r"(nats|tls)://([^/@]+@)?([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?")


class _Login(Struct):
    username: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None


class MqttSettings(_Login):
    """`[mqtt]`: the external broker to use, or where the embedded one listens."""

    url: str | None = None
    listen: str = "127.0.0.1:1883"  # of the embedded broker, which runs when there is no url

    def password(self) -> str | None:
        return _secret(self.password_file, "TOMD_MQTT_PASSWORD")

    def address(self) -> tuple[str, int]:
        if self.password_file and not self.username and not self.url:
            raise ValueError("mqtt.password_file needs mqtt.username")
        if self.username and not self.password() and not self.url:
            raise ValueError("mqtt.username needs mqtt.password_file, or TOMD_MQTT_PASSWORD")
        return _listener(self.listen, "mqtt", None if self.username else "mqtt.username and mqtt.password_file")


class HttpSettings(Struct):
    """`[http]`: where the page and the API are served."""

    listen: str = "127.0.0.1:8080"
    password_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def password(self) -> str | None:
        return _secret(self.password_file, "TOMD_HTTP_PASSWORD")

    def address(self) -> tuple[str, int]:
        return _listener(self.listen, "http", None if self.password() else "http.password_file or TOMD_HTTP_PASSWORD")

    def tls(self) -> ssl.SSLContext | None:
        return tls_context(ssl.Purpose.CLIENT_AUTH, None, self.cert_file, self.key_file) if self.cert_file else None


class StateSettings(Struct):
    """`[state]`: where agents are stored, and for how long."""

    dir: str = ""  # empty until the default folder has been found
    keep_days: Positive = 365.0
    record_days: Annotated[float, Meta(ge=0)] = 0.0


class SiteSettings(Struct):
    """`[site]`: the trained site, and the device that runs its model."""

    path: str = ""  # empty when positions are turned off
    device: Literal["auto", "cpu", "cuda", "tensorrt", "webgpu"] = "auto"


class PublishSettings(Struct):
    """`[publish]`: what a posterior holds, and how long it is retained."""

    top: Annotated[int, Meta(ge=1)] = 5
    format: Format = "json"
    waypoints: bool | list[float] = False
    combined: bool = False
    clear_after: Positive = 3_600.0
    home_assistant: bool | str = False

    def discovery_prefix(self) -> str | None:
        """Where agents are announced to Home Assistant, if they are."""
        prefix = "homeassistant" if self.home_assistant is True else self.home_assistant
        if prefix is not False and not is_topic(prefix):
            raise ValueError("publish.home_assistant is true, false, or Home Assistant's discovery prefix")
        return prefix or None


class ClusterSettings(_Login):
    """`[cluster]`: the NATS servers through which daemons share the agents."""

    nats: str | list[str] = ""  # empty when the daemon runs alone

    def password(self) -> str | None:
        return _secret(self.password_file, "TOMD_NATS_PASSWORD")

    def servers(self) -> list[str]:
        urls = self.nats if isinstance(self.nats, list) else self.nats.replace(",", " ").split()
        if not all(_NATS_URL.fullmatch(url) for url in urls):
            raise ValueError("cluster.nats is nats://HOST[:PORT], or tls://HOST[:PORT] for TLS, or a list of them")
        return [url.removesuffix("/") for url in urls]

    def tls(self) -> ssl.SSLContext | None:
        if any(url.startswith("tls:") for url in self.servers()):
            return tls_context(ssl.Purpose.SERVER_AUTH, self.ca_file, self.cert_file, self.key_file)
        if self.ca_file or self.cert_file:
            raise ValueError("cluster's certificates are used only with a tls:// url")
        return None

    def __str__(self) -> str:
        return ", ".join(re.sub("//.*@", "//", url) for url in self.servers())


class Settings(Struct):
    """The whole settings file."""

    mqtt: MqttSettings = field(default_factory=MqttSettings)
    http: HttpSettings = field(default_factory=HttpSettings)
    state: StateSettings = field(default_factory=StateSettings)
    site: SiteSettings = field(default_factory=SiteSettings)
    llm: LlmSettings = field(default_factory=LlmSettings)
    ingest: IngestRules = field(default_factory=IngestRules)
    trips: TripRules = field(default_factory=TripRules)
    publish: PublishSettings = field(default_factory=PublishSettings)
    privacy: Privacy = field(default_factory=Privacy)
    source: list[Source] = field(default_factory=list)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)

    def broker(self) -> Address:
        mqtt, (host, port) = self.mqtt, self.mqtt.address()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = mqtt.url or f"mqtt://{joined(host, port)}"
        return Address.parse(url, mqtt.username, mqtt.password(), mqtt.ca_file, mqtt.cert_file, mqtt.key_file)

    def check(self) -> None:
        """Reads every file and secret that is named, and raises ValueError for whatever is wrong."""
        http, cluster = self.http, self.cluster
        for read in (self.broker, http.address, http.tls, self.llm.key, cluster.tls):
            read()
        PrivacyPolicy(self.privacy)
        check_topics(self.source)
        if self.publish.discovery_prefix() and self.trips.anonymous:
            raise ValueError(
                "publish.home_assistant does not go with trips.anonymous: each track would be a new device"
            )
        if cluster.nats and not self.mqtt.url:
            raise ValueError("a [cluster] needs mqtt.url, since an embedded broker would stop with its daemon")
        if cluster.nats and self.trips.anonymous:
            raise ValueError("trips.anonymous does not go with a [cluster], which logs every event under its id")
        if (cluster.username or cluster.password_file) and not (cluster.username and cluster.password()):
            raise ValueError("cluster.username goes with cluster.password_file, or TOMD_NATS_PASSWORD")

    def topics(self) -> list[str]:
        return list(dict.fromkeys([f"{EVENTS}/#", *(topic for source in self.source for topic in source.topics)]))


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _listener(listen: str, section: str, lacks: str | None) -> tuple[str, int]:
    host, _, port = listen.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(f"{section}.listen must be HOST:PORT, such as 127.0.0.1:8080")
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    if lacks and not is_loopback(host):
        raise ValueError(f"{section}.listen must be a loopback address, unless it has credentials: set {lacks}")
    return host, int(port)


def _secret(file: str | None, variable: str) -> str | None:
    secret = Path(file).read_text().rstrip("\r\n") if file else os.environ.get(variable)
    if file and not secret:
        raise ValueError(f"{file} is empty")
    return secret or None
