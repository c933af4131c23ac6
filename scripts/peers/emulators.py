"""Preprocessed frames per CPU-second from a peer's vector environment on one thread, with random actions."""

import argparse
import json
import time
from typing import Any

import numpy as np

ENVS = 8


def make(peer: str, game: str) -> tuple[Any, int]:
    env: Any
    if peer == "envpool":
        import envpool

        name = "".join(word.capitalize() for word in game.split("_")) + "-v5"
        env = envpool.make_gymnasium(name, num_envs=ENVS, num_threads=1, repeat_action_probability=0.0)
        return env, int(env.action_space.n)
    from ale_py.vector_env import AtariVectorEnv

    env = AtariVectorEnv(game, ENVS, num_threads=1, repeat_action_probability=0.0, use_fire_reset=False)
    return env, int(env.single_action_space.n)


def frames_per_second(peer: str, game: str, seconds: float) -> float:
    (env, actions), rng = make(peer, game), np.random.default_rng(0)
    env.reset()
    start, frames = time.process_time(), 0
    while time.process_time() - start < seconds:
        env.step(rng.integers(actions, size=ENVS))
        frames += 4 * ENVS
    return frames / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["ale-py", "envpool"])
    parser.add_argument("games", nargs="+")
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    print(
        json.dumps(
            {f"{game}_frames_per_second": frames_per_second(args.peer, game, args.seconds) for game in args.games}
        )
    )


if __name__ == "__main__":
    main()
