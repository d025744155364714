"""ROS 2 topics over Cyclone DDS, with the names, encoding and qualities of service that ROS nodes use.

The types that DDS announces are made from the typestore, which also writes and reads the bytes, since it does so
several times faster than the cyclonedds package.
"""

from functools import cache
from typing import Any, Self

from cyclonedds.builtin import BuiltinDataReader, BuiltinTopicDcpsPublication
from cyclonedds.core import DDSException, InstanceState, ReadCondition, SampleState, ViewState, WaitSet
from cyclonedds.domain import Domain, DomainParticipant
from cyclonedds.idl import make_idl_struct, types
from cyclonedds.pub import DataWriter
from cyclonedds.qos import Policy, Qos
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from rosbags.interfaces import Nodetype

from tomd.clients.errors import TomdError
from tomd.clients.ros2.definitions import SECOND, TYPES, Message

# Without multicast, participants find each other by trying the port of each index.
LOOPBACK = """<CycloneDDS><Domain>
  <General>
    <Interfaces><NetworkInterface address="127.0.0.1"/></Interfaces>
    <AllowMulticast>false</AllowMulticast>
  </General>
  <Discovery>
    <ParticipantIndex>auto</ParticipantIndex>
    <MaxAutoParticipantIndex>119</MaxAutoParticipantIndex>
    <Peers><Peer address="127.0.0.1"/></Peers>
  </Discovery>
</Domain></CycloneDDS>"""

_RELIABLE = Policy.Reliability.Reliable(max_blocking_time=0)
_ANY_SAMPLE = SampleState.Any | ViewState.Any | InstanceState.Any


class Publisher:
    """The writing end of a topic. It never waits for a slow subscriber, which misses the oldest messages instead."""

    def __init__(self, writer: DataWriter[Any]) -> None:
        self._writer = writer

    @property
    def has_subscribers(self) -> bool:
        return bool(self._writer.get_matched_subscriptions())

    def publish(self, message: Message) -> None:
        self._writer.write(self._writer.data_type(bytes(TYPES.serialize_cdr(message, message.__msgtype__))))


class Subscription:
    """The reading end of a topic. It keeps only the newest `depth` messages."""

    def __init__(self, reader: DataReader[Any], type_name: str, depth: int) -> None:
        self.type_name, self._reader, self._depth = type_name, reader, depth

    def take(self) -> list[bytes]:
        """The messages that have arrived, still encoded."""
        return [each.data for each in self._reader.take(self._depth) if isinstance(each, _Encoded)]


class Participant:
    """A member of a ROS domain. It reaches only this machine, unless `network` is set."""

    def __init__(self, domain: int, network: bool = False) -> None:
        try:
            # Cyclone DDS reads CYCLONEDDS_URI only for a domain that was not configured here.
            self._domain = None if network else Domain(domain, LOOPBACK)
            self.entity = DomainParticipant(domain)
        except DDSException as error:
            raise TomdError(f"cannot join ROS domain {domain}: {error}") from error
        self._arrivals = WaitSet(self.entity)
        self._publications = BuiltinDataReader(self.entity, BuiltinTopicDcpsPublication)
        self._arrivals.attach(ReadCondition(self._publications, _ANY_SAMPLE))

    def publisher(self, topic: str, type_name: str, depth: int) -> Publisher:
        """It is reliable, so that it matches both reliable and best-effort subscribers."""
        qos = _qos(type_name, depth, _RELIABLE)
        return Publisher(DataWriter(self.entity, self._topic(topic, type_name), qos))

    def subscription(self, topic: str, type_name: str, depth: int, latched: bool = False) -> Subscription:
        """It is best-effort, so that it matches every publisher. If `latched`, it also gets what was sent earlier."""
        policies = (_RELIABLE, Policy.Durability.TransientLocal) if latched else (Policy.Reliability.BestEffort,)
        reader = DataReader(self.entity, self._topic(topic, type_name), _qos(type_name, depth, *policies))
        self._arrivals.attach(ReadCondition(reader, _ANY_SAMPLE))
        return Subscription(reader, type_name, depth)

    def new_publishers(self) -> list[tuple[str, str]]:
        """The topic and type of each ROS publisher that has appeared since the last call."""
        return [
            (
                each.topic_name.removeprefix("rt"),
                each.type_name.removesuffix("_").replace("::dds_", "").replace("::", "/"),
            )
            for each in self._publications.take(100)
            if each.sample_info.valid_data and each.topic_name.startswith("rt/")
        ]

    def wait(self, seconds: float) -> None:
        """Blocks until there is a message to take or a new publisher, or for `seconds` at most."""
        self._arrivals.wait(round(seconds * SECOND))

    def _topic(self, topic: str, type_name: str) -> Topic[Any]:
        sample = type("Sample", (_Encoded,), {"__idl__": idl_type(type_name).__idl__})
        return Topic(self.entity, f"rt{topic}", sample)


class _Encoded:
    """A sample that cyclonedds passes on as bytes. A subclass has the `__idl__` of the type to announce."""

    def __init__(self, data: bytes) -> None:
        self.data = data

    def serialize(self, **_: object) -> bytes:
        return self.data

    @classmethod
    def deserialize(cls, data: bytes) -> Self:
        return cls(data)

    @classmethod
    def deserialize_key(cls, _: bytes) -> None:
        """ROS messages have no key."""


def _qos(type_name: str, depth: int, *policies: Any) -> Qos:
    return Qos(
        Policy.History.KeepLast(depth),
        Policy.DataRepresentation(use_cdrv0_representation=True),  # XCDR1
        Policy.Userdata(f"typehash={TYPES.hash_rihs01(type_name)};".encode()),  # nodes since Iron warn without it
        *policies,
    )


@cache
def idl_type(type_name: str) -> Any:
    """The cyclonedds dataclass for a ROS type."""
    package, _, name = type_name.split("/")
    members = {member: _idl(field) for member, field in TYPES.fielddefs[type_name][1]}
    return make_idl_struct(name, f"{package}::msg::dds_::{name}_", members)


def _idl(field: Any) -> Any:
    match field:
        case Nodetype.NAME, type_name:
            return idl_type(type_name)
        case Nodetype.BASE, (primitive, _):
            return {"string": str, "bool": bool}.get(primitive) or getattr(types, primitive)
        case _, (item, _):
            return types.sequence[_idl(item)]  # type: ignore[misc]
