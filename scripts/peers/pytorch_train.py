"""The work of the `quick` recipe in tuned PyTorch on ale-py's vector environment, timed once it is learning.

The emulators step on their own thread while the network trains. Episode boundaries are ignored, which only saves time.
"""

import argparse
import copy
import json
import random
import time

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from pytorch_learner import ACTIONS, has_fast_bf16
from torch import nn
from torch.nn import functional as F

ENVS, BATCH, STACK, RETURN_STEPS, UPDATES_PER_ROUND = 16, 32, 4, 5, 4
ROWS, WARM_UP_ROUNDS = 100_000 // ENVS, 30
BF16 = has_fast_bf16(torch.device("cpu"))


class Quick(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(STACK, 16, 8, 4)
        self.rest = nn.Sequential(
            *[nn.ReLU(True), nn.Conv2d(16, 32, 4, 2), nn.ReLU(True), nn.Conv2d(32, 32, 3), nn.ReLU(True)],
            *[nn.Flatten(), nn.Linear(1568, 256)],
        )
        self.head = nn.Sequential(nn.LayerNorm(256), nn.ReLU(True), nn.Linear(256, 1 + actions))
        self.mix = torch.tensor([[4, 0, 0, -4], [0, 4, 0, -4], [0, 0, 4, -4], [0, 0, 0, 1]]) / 255

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        weight = torch.einsum("oihw,ij->ojhw", self.first.weight, self.mix)
        pixels = states.to(torch.bfloat16 if BF16 else torch.float32, memory_format=torch.channels_last)
        with torch.autocast("cpu", torch.bfloat16, enabled=BF16):
            hidden = self.rest(F.conv2d(pixels, weight, self.first.bias, 4))
        out: torch.Tensor = self.head(hidden.float())
        return out[:, :1] + out[:, 1:] - out[:, 1:].mean(1, keepdim=True)


def muon_direction(mean: torch.Tensor) -> torch.Tensor:
    """torch.optim.Muon takes no convolutions, and its bf16 is slow on many CPUs."""
    matrix = F.normalize(mean.flatten(), dim=0).view(len(mean), -1)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix.view_as(mean).mul_(matrix.shape[1] ** 0.5)


class Agent:
    def __init__(self, actions: int) -> None:
        self.online = Quick(actions).to(memory_format=torch.channels_last)
        self.target, self.average = copy.deepcopy(self.online), copy.deepcopy(self.online)
        self.convolutions = {
            weight: torch.zeros_like(weight) for weight in self.online.parameters() if weight.ndim == 4
        }
        others = [weight for weight in self.online.parameters() if weight.ndim < 4]
        self.optimizer = torch.optim.Adam(others, 5e-4, eps=1e-6, fused=True)
        self.frames = torch.zeros(ROWS, ENVS, 84, 84, dtype=torch.uint8)
        self.actions, self.rewards = torch.zeros(ROWS, ENVS, dtype=torch.long), torch.zeros(ROWS, ENVS)
        self.priorities, self.rows, self.updates = torch.ones(ROWS * ENVS), 0, 0

    def store(self, frames: torch.Tensor, actions: torch.Tensor, rewards: torch.Tensor) -> None:
        row = self.rows % ROWS
        self.frames[row], self.actions[row], self.rewards[row] = frames, actions, rewards
        self.rows += 1

    def update(self) -> None:
        live = self.priorities[: (min(self.rows, ROWS) - STACK - RETURN_STEPS) * ENVS]
        drawn = torch.multinomial(live, BATCH, replacement=True)
        rows, envs = (drawn // ENVS)[:, None] + torch.arange(STACK + RETURN_STEPS), (drawn % ENVS)[:, None]
        with torch.no_grad():
            returns = self.rewards[rows[:, STACK:], envs] @ 0.99 ** torch.arange(RETURN_STEPS)
            wanted = returns + 0.99**RETURN_STEPS * self.target(self.frames[rows[:, RETURN_STEPS:], envs]).amax(1)
        states = self.frames[rows[:, :STACK], envs]
        shift = 84 * random.randint(-2, 2) + random.randint(-2, 2)
        values = self.online(states.flatten(2).roll(shift, 2).view_as(states))
        taken = values.gather(1, self.actions[rows[:, STACK, None], envs]).squeeze(1)
        wanted -= 0.5 * (values.amax(1) - taken).detach()
        weights = (live[drawn].min() / live[drawn]).sqrt()
        self.online.zero_grad()
        (weights * F.smooth_l1_loss(taken, wanted, reduction="none")).mean().backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
        live[drawn] = ((wanted - taken.detach()).abs() + 1e-6).sqrt()
        self.updates += 1
        with torch.no_grad():
            for weight, mean in self.convolutions.items():
                assert weight.grad is not None
                weight.sub_(muon_direction(mean.lerp_(weight.grad, 0.1)), alpha=0.4 * 5e-4)
            if self.updates % 4 == 0:
                torch._foreach_lerp_(list(self.average.parameters()), list(self.online.parameters()), 0.02)
            if self.updates % 200 == 0:
                self.target.load_state_dict(self.online.state_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    env = AtariVectorEnv("pong", ENVS, num_threads=1, repeat_action_probability=0.0, use_fire_reset=False)
    agent, states = Agent(ACTIONS), torch.from_numpy(env.reset()[0])
    start = time.perf_counter()
    while agent.rows <= WARM_UP_ROUNDS or time.perf_counter() - start < args.seconds:
        if agent.rows == WARM_UP_ROUNDS:
            start, first_update = time.perf_counter(), agent.updates
        with torch.no_grad():
            actions = agent.average(states).argmax(1)
        env.send(actions.numpy())
        for _ in range(UPDATES_PER_ROUND if agent.rows > WARM_UP_ROUNDS - 4 else 0):
            agent.update()
        frames, rewards, *_ = env.recv()
        states = torch.from_numpy(frames)
        agent.store(states[:, -1], actions, torch.from_numpy(rewards.astype(np.float32)))
    elapsed, steps = time.perf_counter() - start, ENVS * (agent.rows - WARM_UP_ROUNDS)
    samples = BATCH * (agent.updates - first_update)
    print(json.dumps({"steps_per_second": steps / elapsed, "samples_per_insert": samples / steps}))


if __name__ == "__main__":
    main()
