# docker compose up --scale actor=4
# Trains Pong, and exits when the run is done. docs/cluster.md lists the variables.

x-service: &service
  image: ${DQN_IMAGE:-arcade-dqn}
  pull_policy: never
  # A finished run exits with 0, and stays down.
  restart: on-failure
  # Time for the last checkpoint.
  stop_grace_period: 2m
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  healthcheck:
    test: [CMD, probe, ready]
    interval: 3s
    timeout: 10s
    start_period: 5m
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "3" }

x-environment: &environment
  DQN_TLS: /tls
  DQN_METRICS: 127.0.0.1:9100,0.0.0.0:9101
  DQN_LOG_FORMAT: ${DQN_LOG_FORMAT:-text}
  RUST_LOG:

services:
  replay:
    <<: *service
    # The other services use the image that this one builds.
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        BUILD_IMAGE:
        RUNTIME_IMAGE:
        PIP_EXTRA_INDEX_URL: ${DQN_TORCH_INDEX:-}
    entrypoint: [sh, -c, 'dqn keygen /tls && exec dqn "$$@"', sh]
    command: [replay, "--listen=0.0.0.0:7001", --data-dir=/data/replay]
    environment: *environment
    volumes:
      - tls:/tls
      - replay:/data/replay

  learner:
    <<: *service
    entrypoint: [learner-from-env]
    command: ["--listen=0.0.0.0:7002", "--replay=replay:7001"]
    environment:
      <<: *environment
      DQN_GAME:
      DQN_RECIPE:
      DQN_SET:
      DQN_SEED:
      DQN_FRAMES:
      DQN_UNTIL_SCORE:
      DQN_RUN_NAME:
      DQN_LEARNER_THREADS:
    volumes:
      - tls:/tls:ro
      - ${DQN_RUNS:-runs}:/data/runs
    depends_on:
      replay: { condition: service_healthy }
      # If the run is already done, the learner says so and leaves; the actors must be there to hear it.
      actor: { condition: service_started }

  actor:
    <<: *service
    # Four of these make the 16 emulators that the quick recipe is tuned for.
    command:
      - actor
      - --learner=learner:7002
      - --replay=replay:7001
      - --envs=${DQN_ACTOR_ENVS:-4}
      - --threads=${DQN_ACTOR_THREADS:-1}
    environment: *environment
    volumes:
      - tls:/tls:ro
    depends_on:
      replay: { condition: service_healthy }

volumes:
  tls:
  replay:
  runs:
