"""MQTT: one `Broker` interface, behind which is either an external broker or the embedded one."""
