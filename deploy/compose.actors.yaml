# DQN_LEARNER=HOST:7002 DQN_REPLAY=HOST:7001 docker compose -f compose.actors.yaml up --scale actor=8
# Only actors, for a run on another machine. docs/cluster.md shows how to copy its TLS files here first.
services:
  actor:
    image: ${DQN_IMAGE:-arcade-dqn}
    pull_policy: never
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BUILD_IMAGE:
        RUNTIME_IMAGE:
        PIP_EXTRA_INDEX_URL: ${DQN_TORCH_INDEX:-}
    command:
      - actor
      - --learner=${DQN_LEARNER:?set it to the learner's HOST:PORT}
      - --replay=${DQN_REPLAY:?set it to the replay server's HOST:PORT}
      - --envs=${DQN_ACTOR_ENVS:-4}
      - --threads=${DQN_ACTOR_THREADS:-1}
    environment:
      DQN_TLS: /tls
      DQN_METRICS: 127.0.0.1:9100,0.0.0.0:9101
      DQN_LOG_FORMAT: ${DQN_LOG_FORMAT:-text}
      RUST_LOG:
    volumes:
      - tls:/tls
    restart: on-failure
    init: true
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, probe, ready]
      interval: 10s
      timeout: 10s
    logging:
      driver: json-file
      options: { max-size: 20m, max-file: "3" }

volumes:
  tls:
