"""The daemon's own MQTT connection, and the broker that it runs when it is given none."""
