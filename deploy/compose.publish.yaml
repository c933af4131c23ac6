# docker compose -f compose.yaml -f compose.publish.yaml up
# Lets actors on other machines in. Both ports demand a certificate from the tls volume.
services:
  replay:
    ports: ["${DQN_PUBLISH_ON:-0.0.0.0}:${DQN_REPLAY_PORT:-7001}:7001"]
  learner:
    ports: ["${DQN_PUBLISH_ON:-0.0.0.0}:${DQN_LEARNER_PORT:-7002}:7002"]
