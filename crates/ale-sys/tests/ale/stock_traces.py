"""Records what ale-py does in the scripted play of exactness.rs.

Usage: stock_traces.py DIRECTORY STEPS GAME.PROTOCOL...
Each trace is a file of seven little-endian 32-bit words for each step.
"""

import os
import struct
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import ale_py
from ale_py import roms


def draws(state: int) -> Iterator[int]:
    while True:
        state = (state * 1664525 + 1013904223) % 2**32
        yield state >> 16


def play(game: str, sticky: bool, steps: int) -> Iterator[bytes]:
    ale = ale_py.ALEInterface()
    ale.setInt("random_seed", 7)
    ale.setFloat("repeat_action_probability", 0.25 if sticky else 0.0)
    ale.setInt("max_num_frames_per_episode", 18_000)
    ale.loadROM(roms.get_rom_path(game))
    actions, random, action = ale.getMinimalActionSet(), draws(int(sticky)), ale_py.Action.NOOP
    for step in range(steps):
        if step in (0, 100) or ale.game_over():
            ale.reset_game()
            for _ in range(0 if sticky else 1 + next(random) % 30):
                ale.act(ale_py.Action.NOOP)
        if next(random) % 3 == 0:
            action = actions[next(random) % len(actions)]
        reward = 0
        previous = ale.getScreen()
        for frame in range(4):
            reward += ale.act(action)
            if frame == 3 or ale.game_over():
                break
            previous = ale.getScreen()
        sums = [zlib.crc32(array.tobytes()) for array in (ale.getRAM(), previous, ale.getScreen())]
        yield struct.pack("<4i3I", reward, ale.lives(), ale.game_over(False), ale.game_truncated(), *sums)


def main() -> None:
    assert ale_py.__version__ == "0.12.1", ale_py.__version__
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    directory, steps, *cases = sys.argv[1:]
    for case in cases:
        game, protocol = case.split(".")
        partial = Path(directory, f"{case}.{os.getpid()}")
        partial.write_bytes(b"".join(play(game, protocol == "sticky", int(steps))))
        partial.rename(Path(directory, case))


main()
