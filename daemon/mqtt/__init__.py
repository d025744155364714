"""MQTT: the link to an external broker, and the embedded broker that runs when there is none."""
