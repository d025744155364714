"""The running service: command line, settings, MQTT, storage and HTTP."""
