# Settings for ika-rwth-aachen/mqtt_client. tomd needs `combined = true` under [publish].
/**/*:
  ros__parameters:
    broker:
      host: localhost
      port: 1883
    bridge:
      mqtt2ros:
        mqtt_topics:
          - tomd/posteriors
        tomd/posteriors:
          ros_topic: /tomd/posteriors
          ros_type: tomd_msgs/msg/Posterior
          json: true
          advanced:
            ros:
              queue_size: 1000  # every agent shares the topic, and the default keeps one message
