"""The embedded MQTT broker. It acknowledges a message only after the daemon has committed its events.

`decoding` and `encoding` turn bytes into packets and back. A `Connection` speaks the protocol with one client, and
writes through its `Outbox`. The `Router` knows the sessions, subscriptions and retained messages. `EmbeddedBroker`
listens, and is what the daemon sees.
"""
