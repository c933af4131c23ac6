"""Writes the example's Q-values into each run directory under the argument, and has it play two games."""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[4] / "examples"))
import play

root = Path(sys.argv[1])
for run in root.iterdir():
    recipe, weights = play.load(run)
    data = bytearray((run / "states").read_bytes())
    if recipe["identity"]["game"] == "cartpole":
        states = torch.frombuffer(data, dtype=torch.float32).view(-1, 4)
    else:
        states = torch.frombuffer(data, dtype=torch.uint8).view(-1, 4, 84, 84)
    (run / "q.json").write_text(json.dumps(play.q_values(recipe["network"], weights, states).flatten().tolist()))
for name in ["pong-quick", "cartpole-quick"]:
    play.main([str(root / name)])
