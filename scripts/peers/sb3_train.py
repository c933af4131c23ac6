"""Stable-Baselines3's DQN on Pong with the network, batch and replay ratio of `nature`, timed once it is learning."""

import argparse
import json
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

BATCH = 32
WARM_UP_STEPS = 400


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    gymnasium.register_envs(ale_py)
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)
    # Epsilon stays near 1, as `nature`'s does this early, so that neither side pays for much inference.
    agent = DQN(
        "CnnPolicy",
        env,
        buffer_size=20_000,
        learning_starts=WARM_UP_STEPS - 40,
        batch_size=BATCH,
        train_freq=4,
        exploration_initial_eps=1.0,
        exploration_final_eps=0.99,
        device="cpu",
    )
    agent.learn(WARM_UP_STEPS)
    start, first_step, first_update = time.perf_counter(), agent.num_timesteps, agent._n_updates
    while time.perf_counter() - start < args.seconds:
        agent.learn(100, reset_num_timesteps=False)
    elapsed, steps = time.perf_counter() - start, agent.num_timesteps - first_step
    samples = BATCH * (agent._n_updates - first_update)
    print(json.dumps({"steps_per_second": steps / elapsed, "samples_per_insert": samples / steps}))


if __name__ == "__main__":
    main()
