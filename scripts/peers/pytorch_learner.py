"""One DQN update of the 2015 network in PyTorch, timed. Needs nothing but torch."""

import argparse
import copy
import json
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

ACTIONS = 6


def has_fast_bf16(device: torch.device) -> bool:
    return device.type == "cuda" or any(flag in cpu_flags() for flag in ("avx512_bf16", "amx_bf16"))


def cpu_flags() -> list[str]:
    with open("/proc/cpuinfo") as file:
        return file.read().split()


def network() -> nn.Sequential:
    convolutions = [nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
    torso = [layer for convolution in convolutions for layer in (convolution, nn.ReLU(inplace=True))]
    return nn.Sequential(*torso, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(inplace=True), nn.Linear(512, ACTIONS))


def make_update(mode: str, batch: int, device: torch.device) -> Callable[[], object]:
    """`eager` is stock. `host` also copies each batch over. `tuned` is channels-last with fused Adam, and bf16 where
    that is fast. `graphed` is `tuned` in a CUDA graph."""
    tuned = mode in ("tuned", "graphed")
    layout = torch.channels_last if tuned else torch.contiguous_format
    online = network().to(device, memory_format=layout)  # type: ignore[call-overload]
    target = copy.deepcopy(online)
    graphed = mode == "graphed" and device.type == "cuda"
    optimizer = torch.optim.Adam(online.parameters(), 1e-4, fused=tuned or None, capturable=graphed)
    bf16 = tuned and has_fast_bf16(device)
    home = torch.device("cpu") if mode == "host" else device
    frames = [torch.randint(256, (batch, 4, 84, 84), dtype=torch.uint8, device=home) for _ in range(2)]
    frames = [stack.contiguous(memory_format=layout) for stack in frames]
    actions, rewards = torch.randint(ACTIONS, (batch, 1), device=device), torch.randn(batch, device=device)

    def update() -> None:
        states, next_states = (stack.to(device).to(torch.bfloat16 if bf16 else torch.float32) for stack in frames)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16, cache_enabled=False):
            with torch.no_grad():
                wanted = rewards + 0.99 * target(next_states.div_(255)).float().amax(1)
            values = online(states.div_(255)).float().gather(1, actions).squeeze(1)
        optimizer.zero_grad()
        F.smooth_l1_loss(values, wanted).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    if not graphed:
        return update
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for _ in range(3):
            update()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        update()
    # The graph holds addresses only, so the closure must keep its tensors alive.
    return lambda: (graph.replay(), update)  # type: ignore[func-returns-value]


def updates_per_second(update: Callable[[], object], device: torch.device, seconds: float) -> float:
    def run_for(duration: float) -> float:
        start, updates = time.perf_counter(), 0
        while updates < 2 or time.perf_counter() - start < duration:
            update()
            updates += 1
        if device.type == "cuda":
            torch.cuda.synchronize()
        return updates / (time.perf_counter() - start)

    run_for(seconds / 5)
    return run_for(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["eager", "host", "tuned", "graphed"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.backends.cudnn.benchmark = True
    rate = updates_per_second(make_update(args.mode, args.batch, args.device), args.device, args.seconds)
    print(json.dumps({"updates_per_second": rate, "samples_per_second": rate * args.batch}))


if __name__ == "__main__":
    main()
