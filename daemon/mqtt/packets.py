"""The packets of MQTT 3.1.1 and MQTT 5, with section numbers of the MQTT 5.0 standard."""

import math
from enum import IntEnum

from msgspec import Struct

V311, V5 = 4, 5
CONNECT, PUBLISH, PUBREL, SUBSCRIBE, UNSUBSCRIBE, PINGREQ, DISCONNECT = 0x10, 0x30, 0x62, 0x82, 0xA2, 0xC0, 0xE0
CONNACK, PUBACK, PUBREC, PUBCOMP, SUBACK, UNSUBACK, PINGRESP = 0x20, 0x40, 0x50, 0x70, 0x90, 0xB0, 0xD0


class Reason(IntEnum):
    """MQTT 5's reason codes [2.4]."""

    SUCCESS = 0x00
    NO_SUBSCRIPTION_EXISTED = 0x11
    UNSPECIFIED_ERROR = 0x80
    MALFORMED_PACKET = 0x81
    PROTOCOL_ERROR = 0x82
    UNSUPPORTED_PROTOCOL_VERSION = 0x84
    CLIENT_IDENTIFIER_NOT_VALID = 0x85
    BAD_USER_NAME_OR_PASSWORD = 0x86
    NOT_AUTHORIZED = 0x87
    SERVER_BUSY = 0x89
    BANNED = 0x8A
    SERVER_SHUTTING_DOWN = 0x8B
    BAD_AUTHENTICATION_METHOD = 0x8C
    KEEP_ALIVE_TIMEOUT = 0x8D
    SESSION_TAKEN_OVER = 0x8E
    TOPIC_FILTER_INVALID = 0x8F
    TOPIC_NAME_INVALID = 0x90
    TOPIC_ALIAS_INVALID = 0x94
    PACKET_TOO_LARGE = 0x95
    QUOTA_EXCEEDED = 0x97
    ADMINISTRATIVE_ACTION = 0x98
    RETAIN_NOT_SUPPORTED = 0x9A
    USE_ANOTHER_SERVER = 0x9C
    SERVER_MOVED = 0x9D
    SHARED_SUBSCRIPTIONS_NOT_SUPPORTED = 0x9E
    SUBSCRIPTION_IDENTIFIERS_NOT_SUPPORTED = 0xA1
    WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED = 0xA2


V311_CONNACK_REASONS = [  # by their codes in MQTT 3.1.1
    Reason.SUCCESS,
    Reason.UNSUPPORTED_PROTOCOL_VERSION,
    Reason.CLIENT_IDENTIFIER_NOT_VALID,
    Reason.SERVER_BUSY,
    Reason.BAD_USER_NAME_OR_PASSWORD,
    Reason.NOT_AUTHORIZED,
]


class Property(IntEnum):
    """MQTT 5's property identifiers [2.2.2.2]."""

    PAYLOAD_FORMAT = 0x01
    MESSAGE_EXPIRY = 0x02
    CONTENT_TYPE = 0x03
    RESPONSE_TOPIC = 0x08
    CORRELATION_DATA = 0x09
    SUBSCRIPTION_IDENTIFIER = 0x0B
    SESSION_EXPIRY = 0x11
    ASSIGNED_CLIENT_IDENTIFIER = 0x12
    SERVER_KEEP_ALIVE = 0x13
    AUTHENTICATION_METHOD = 0x15
    AUTHENTICATION_DATA = 0x16
    REQUEST_PROBLEM_INFORMATION = 0x17
    WILL_DELAY = 0x18
    REQUEST_RESPONSE_INFORMATION = 0x19
    RESPONSE_INFORMATION = 0x1A
    SERVER_REFERENCE = 0x1C
    REASON_STRING = 0x1F
    RECEIVE_MAXIMUM = 0x21
    TOPIC_ALIAS_MAXIMUM = 0x22
    TOPIC_ALIAS = 0x23
    MAXIMUM_QOS = 0x24
    RETAIN_AVAILABLE = 0x25
    USER_PROPERTY = 0x26
    MAXIMUM_PACKET_SIZE = 0x27
    WILDCARD_SUBSCRIPTIONS_AVAILABLE = 0x28
    SUBSCRIPTION_IDENTIFIERS_AVAILABLE = 0x29
    SHARED_SUBSCRIPTIONS_AVAILABLE = 0x2A


class ProtocolError(Exception):
    """A reason to close a connection. Its text quotes nothing that the other side sent, so it is safe to log."""

    def __init__(self, detail: str, reason: Reason = Reason.MALFORMED_PACKET) -> None:
        super().__init__(detail)
        self.reason = reason


class Publish(Struct, gc=False):
    """An application message: a PUBLISH packet, or a will."""

    topic: str
    payload: bytes
    retain: bool = False
    qos: int = 0
    packet_id: int = 0
    properties: bytes = b""  # those that are passed on unchanged, still encoded
    lifetime: float = math.inf  # seconds from `received`
    received: float = 0.0  # by the monotonic clock

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + len(self.properties)


class Connect(Struct):
    """A client's first packet."""

    client_id: str
    clean_start: bool
    keep_alive: int  # seconds, or 0 for none
    session_expiry: float  # seconds
    max_packet_size: float
    will: Publish | None
    will_delay: int  # seconds
    username: str | None
    password: bytes | None


class Connack(Struct, frozen=True):
    """A broker's answer to a CONNECT, with what it offers. The defaults are what holds if it says nothing."""

    reason: int = Reason.SUCCESS
    has_session: bool = False
    session_expiry: int | None = None  # seconds, if not as the client asked
    keep_alive: int | None = None  # the same
    receive_maximum: int = 65_535  # unacknowledged messages at QoS 1
    max_qos: int = 2
    max_packet_size: float = math.inf
    has_retain: bool = True
    has_wildcards: bool = True
    explanation: str = ""
    other_server: str = ""


class Subscription(Struct, frozen=True, gc=False):
    """A topic filter and its options."""

    filter: str
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = 0  # send retained messages: 0 always, 1 if the subscription is new, 2 never


class Subscribe(Struct):
    """A request for subscriptions."""

    packet_id: int
    subscriptions: list[Subscription]


class Unsubscribe(Struct):
    """A request to end subscriptions."""

    packet_id: int
    filters: list[str]


class PubRel(Struct):
    """The release of a QoS 2 message's identifier."""

    packet_id: int


class PingReq(Struct):
    """A sign of life."""


class Disconnect(Struct):
    """A client's last packet."""

    keeps_will: bool
    session_expiry: int | None


Packet = Connect | Publish | PubRel | Subscribe | Unsubscribe | PingReq | Disconnect
