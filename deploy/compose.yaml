# tomd behind mosquitto. Give it the four passwords in the environment, or in .env beside this file.
name: tomd

services:
  mosquitto:
    image: eclipse-mosquitto:2
    environment:
      tomd: ${TOMD_MQTT_PASSWORD:?}
      gateway: ${GATEWAY_PASSWORD:?}
      robot: ${ROBOT_PASSWORD:?}
    entrypoint:
      - sh
      - -euc
      - |
        umask 077
        mkdir -p /etc/mosquitto && chmod 755 /etc/mosquitto && cd /etc/mosquitto && cp /settings/* .
        for user in tomd gateway robot; do echo "$$user:$$(printenv $$user)"; done > passwords
        mosquitto_passwd -U passwords
        chown mosquitto: passwords acl /var/lib/mosquitto
        exec mosquitto -c mosquitto.conf
    volumes:
      - ./mosquitto:/settings:ro
      - queue:/var/lib/mosquitto
    ports:
      - 127.0.0.1:1883:1883
    restart: unless-stopped

  tomd:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      TOMD_MQTT_PASSWORD: ${TOMD_MQTT_PASSWORD:?}
      TOMD_HTTP_PASSWORD: ${TOMD_HTTP_PASSWORD:?}
    volumes:
      - ./container.toml:/etc/tomd/tomd.toml:ro
      - state:/var/lib/tomd
    ports:
      - 127.0.0.1:8080:8080
    depends_on: [mosquitto]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  queue:
  state:
