# docker compose -f compose.yaml -f compose.gpu.yaml up --scale actor=4
# Gives the learner a GPU. The host needs the NVIDIA Container Toolkit.
services:
  learner:
    environment:
      # Fail if the GPU cannot be used, rather than train slowly on the CPU.
      DQN_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
