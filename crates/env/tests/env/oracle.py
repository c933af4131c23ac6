"""Plays the cases on standard input in Gymnasium, and writes one safetensors file of what it saw.

A row of a case is either a reset or a step; a reset comes first and after every ending.
"""

import json
import sys
from typing import Any

import ale_py
import gymnasium
import numpy as np
from safetensors.numpy import save_file


def make(case: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    config = case["config"]
    if case["game"] == "cartpole":
        return gymnasium.make("CartPole-v1", max_episode_steps=min(500, config["max_episode_frames"]))
    atari = ale_py.env.AtariEnv(
        case["game"],
        frameskip=1,
        repeat_action_probability=config["sticky_actions"],
        max_num_frames_per_episode=config["max_episode_frames"],
    )
    return gymnasium.wrappers.AtariPreprocessing(atari, noop_max=config["noop_max"], frame_skip=config["skip_frames"])


def play(case: dict[str, Any]) -> dict[str, np.ndarray]:
    env = make(case)
    frame, info = env.reset(seed=case["seed"])
    frames, facts = [frame], [(0.0, info.get("lives", 0), False, False)]
    for action in case["actions"]:
        frame, reward, terminated, truncated, info = env.step(action)
        frames.append(frame)
        facts.append((float(reward), info.get("lives", 0), terminated, truncated))
        if terminated or truncated:
            frame, info = env.reset()
            frames.append(frame)
            facts.append((0.0, info.get("lives", 0), False, False))
    seen = {"frames": np.array(frames), "facts": np.array(facts, np.float32)}
    if isinstance(atari := env.unwrapped, ale_py.env.AtariEnv):
        seen["screen"] = atari.ale.getScreenRGB()
        seen["actions"] = np.frombuffer(" ".join(atari.get_action_meanings()).encode(), np.uint8)
    return seen


cases = enumerate(json.load(sys.stdin))
save_file({f"{index}.{name}": array for index, case in cases for name, array in play(case).items()}, sys.argv[1])
