# Three daemons on three NATS servers, behind mosquitto. It takes compose.yaml's passwords, and two more for NATS.
name: tomd-cluster

x-nats: &nats
  image: nats:2  # tomd needs 2.10 or later; pull again if an older image has this tag
  command: [--config, /etc/nats/nats.conf]
  restart: unless-stopped

# NATS parses a variable's value as it would its file, so the secrets carry their own quotes.
x-nats-environment: &nats-environment
  NATS_PASSWORD: '"${TOMD_NATS_PASSWORD:?}"'
  NATS_KEY: '"${NATS_KEY_PASSWORD:?}"'
  NATS_ROUTES: >-
    ["nats://route:${TOMD_NATS_PASSWORD:?}@nats-1:6222",
    "nats://route:${TOMD_NATS_PASSWORD:?}@nats-2:6222",
    "nats://route:${TOMD_NATS_PASSWORD:?}@nats-3:6222"]

services:
  mosquitto:
    extends: {file: compose.yaml, service: mosquitto}

  nats-1:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-1}
    volumes: [./nats:/etc/nats:ro, nats-1:/data]
  nats-2:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-2}
    volumes: [./nats:/etc/nats:ro, nats-2:/data]
  nats-3:
    <<: *nats
    environment: {<<: *nats-environment, NATS_NAME: nats-3}
    volumes: [./nats:/etc/nats:ro, nats-3:/data]

  tomd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    deploy:
      replicas: 3
    environment:
      TOMD_MQTT_PASSWORD: ${TOMD_MQTT_PASSWORD:?}
      TOMD_HTTP_PASSWORD: ${TOMD_HTTP_PASSWORD:?}
      TOMD_NATS_PASSWORD: ${TOMD_NATS_PASSWORD:?}
    volumes:
      - ./cluster.toml:/etc/tomd/tomd.toml:ro
    ports:
      - 127.0.0.1:8080-8089:8080
    depends_on: [mosquitto, nats-1, nats-2, nats-3]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  queue:
  nats-1:
  nats-2:
  nats-3:
