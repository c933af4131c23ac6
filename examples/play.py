"""Plays a trained agent in Gymnasium with plain PyTorch.

pip install torch safetensors gymnasium ale-py opencv-python-headless
python examples/play.py RUN_DIR
"""

import argparse
import math
import tomllib
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

Config = dict[str, Any]
Weights = dict[str, torch.Tensor]


def load(run_dir: Path) -> tuple[Config, Weights]:
    return tomllib.loads((run_dir / "recipe.toml").read_text()), load_file(run_dir / "model.safetensors")


def q_values(network: Config, weights: Weights, states: torch.Tensor) -> torch.Tensor:
    """From batch x stack x 84 x 84 grey levels, or batch x 4 for CartPole, to batch x actions."""

    def conv(index: int, x: torch.Tensor, stride: int = 1, padding: int = 1) -> torch.Tensor:
        return F.conv2d(x, weights[f"conv{index}.weight"], weights[f"conv{index}.bias"], stride, padding)

    def linear(name: str, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    if "input.weight" in weights:
        x = linear("input", states).relu()
    elif network["torso"] == "impala":
        x = states / 255
        for stage in [0, 5, 10]:
            x = F.max_pool2d(conv(stage, x), 3, 2, 1)
            for block in [stage + 1, stage + 3]:
                x = x + conv(block + 1, conv(block, x.relu()).relu())
        x = F.adaptive_max_pool2d(x.relu(), 6)
    else:
        x = states / 255
        for index, stride in enumerate([4, 2] if network["torso"] == "dqn2013" else [4, 2, 1]):
            x = conv(index, x, stride, padding=0).relu()

    x = x.flatten(1)
    if network["head"] == "iqn":
        fractions = (torch.arange(network["quantiles"]) + 0.5) / network["quantiles"]
        x = x[:, None] * linear("embedding", torch.cos(math.pi * torch.arange(1, 65) * fractions[:, None])).relu()
    x = linear("hidden", x)
    if network["layer_norm"]:
        x = F.layer_norm(x, x.shape[-1:], weights["norm.weight"], weights["norm.bias"])
    x = linear("output", x.relu())

    # Actions go on axis 1, and atoms or quantiles on axis 2.
    atoms = network["atoms"] if network["head"] == "c51" else 1
    x = x.transpose(1, 2) if network["head"] == "iqn" else x.view(len(x), -1, atoms)
    if network["dueling"]:
        x = x[:, :1] + x[:, 1:] - x[:, 1:].mean(1, keepdim=True)
    if network["head"] == "c51":
        return x.softmax(2) @ torch.linspace(-network["value_limit"], network["value_limit"], atoms)
    return x.mean(2)


def make_env(game: str, config: Config) -> gym.Env[Any, Any]:
    if game == "cartpole":
        return gym.make("CartPole-v1")
    gym.register_envs(ale_py)
    env = gym.make(
        f"ALE/{game.title().replace('_', '')}-v5",
        frameskip=1,
        repeat_action_probability=config["sticky_actions"],
        max_num_frames_per_episode=config["max_episode_frames"],
    )
    env = gym.wrappers.AtariPreprocessing(env, noop_max=config["noop_max"], frame_skip=config["skip_frames"])
    return gym.wrappers.FrameStackObservation(env, config["stack_steps"])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Play one game with a trained agent.")
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    try:
        recipe, weights = load(options.run_dir)
        env = make_env(recipe["identity"]["game"], recipe["env"])
    except (OSError, gym.error.Error) as error:
        parser.error(str(error))

    state, _ = env.reset(seed=options.seed)
    env.action_space.seed(options.seed)
    torch.manual_seed(options.seed)
    score, over = 0.0, False
    while not over:
        best = int(q_values(recipe["network"], weights, torch.as_tensor(state)[None]).argmax())
        action = env.action_space.sample() if torch.rand(()) < recipe["eval"]["epsilon"] else best
        state, reward, terminated, truncated, _ = env.step(action)
        score, over = score + float(reward), terminated or truncated
    print(f"score {score:g}")


if __name__ == "__main__":
    main()
