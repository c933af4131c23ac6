"""Runs each part of dqn beside its peers, turn about, and prints the medians and their ratios."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from measure import Figures, figures, markdown

HERE = Path(__file__).parent
Command = Sequence[object]
Row = list[str]


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.dqn, self.capacity = os.environ["DQN_BIN"], args.capacity
        self.rounds, self.seconds, self.threads = args.rounds, args.seconds, args.threads

    def ours(self, *args: object) -> Command:
        return [self.dqn, "bench", *args, "--json"]

    def peer(self, script: str, *args: object) -> Command:
        return [sys.executable, HERE / script, *args]

    def interleaved(self, commands: Sequence[Command], seconds: float, rounds: int | None = None) -> list[Figures]:
        turns = [
            [figures(*command, "--seconds", seconds) for command in commands] for _ in range(rounds or self.rounds)
        ]
        print(turns, file=sys.stderr)
        return [
            {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            for runs in zip(*turns, strict=True)
        ]

    def env(self) -> Iterator[Row]:
        suffix = "_frames_per_second"
        names = [name for name in figures(*self.ours("env", "--seconds", 0)) if "geometric" not in name]
        games = [name.removesuffix(suffix) for name in names]
        peers = [self.peer("emulators.py", peer, *games) for peer in ("ale-py", "envpool")]
        ours, *theirs = self.interleaved([self.ours("env"), *peers], self.seconds / 5)
        best = {name: max(peer[name] for peer in theirs) for name in names}
        means = [statistics.geometric_mean(rates[name] for name in names) for rates in (ours, best)]
        worst = min(names, key=lambda name: ours[name] / best[name])
        peer = "the faster of ale-py and EnvPool"
        yield row(f"frames/s per core, geometric mean of {len(games)} games", means[0], peer, means[1])
        yield row(f"the same, worst game ({worst.removesuffix(suffix)})", ours[worst], peer, best[worst])

    def replay(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as scratch:
            actions, rollout, rng = Path(scratch, "actions"), Path(scratch, "rollout"), random.Random(0)
            actions.write_text("\n".join(str(rng.randrange(9)) for _ in range(8000)))
            subprocess.run([self.dqn, "rollout", "ms_pacman", "--actions", actions, "--out", rollout], check=True)
            size = ["--capacity", self.capacity]
            # Filling the tables is itself a long measurement.
            peer = [os.environ["REVERB_PYTHON"], HERE / "reverb_replay.py", rollout, *size]
            ours, reverb = self.interleaved([self.ours("replay", *size), peer], 2 * self.seconds, 1)
        for what, name in [("inserts", "inserts_per_cpu_second"), ("prioritized samples", "samples_per_cpu_second")]:
            yield row(f"replay {what} per CPU-second", ours[name], "Reverb", reverb[name])
        name, mirror = "resident_bytes_per_transition", f"the learner's mirror: {ours['mirror_bytes_per_frame']:.0f}"
        yield row(f"replay bytes per transition ({mirror})", ours[name], "Reverb", reverb[name], lower_is_better=True)

    def learner(self) -> Iterator[Row]:
        threads = ["--threads", self.threads]
        for batch in (32, 256):
            options = ["--recipe", "nature", "--set", f"learner.batch_size={batch}", "--device", "cpu", *threads]
            games = ["pong", "riverraid"]
            peer = self.peer("pytorch_learner.py", "tuned", "--batch", batch, *threads)
            theirs, *ours = self.interleaved(
                [peer, *(self.ours("learner", game, *options) for game in games)], self.seconds
            )
            for game, rates in zip(games, ours, strict=True):
                what = f"learner samples/s, 2015 network, batch {batch}, {game}"
                yield row(what, rates["samples_per_second"], "tuned PyTorch", theirs["samples_per_second"])

    def train(self) -> Iterator[Row]:
        for recipe, script, peer in [
            ("nature", "sb3_train.py", "Stable-Baselines3"),
            ("quick", "pytorch_train.py", "tuned PyTorch"),
        ]:
            # A peer may do better by leaving a core to its emulators.
            peers = [self.peer(script, "--threads", threads) for threads in {self.threads, max(self.threads - 1, 1)}]
            command = self.ours("train", "--recipe", recipe, "--device", "cpu", "--threads", self.threads)
            ours, *theirs = self.interleaved([command, *peers], 2 * self.seconds)
            best = max(theirs, key=lambda rates: rates["steps_per_second"])
            ratios = f"{ours['samples_per_insert']:.2f} and {best['samples_per_insert']:.2f} samples per insert"
            yield row(
                f"`{recipe}` on Pong, steps/s ({ratios})", ours["steps_per_second"], peer, best["steps_per_second"]
            )


def row(what: str, ours: float, peer: str, theirs: float, lower_is_better: bool = False) -> Row:
    return [what, f"{ours:,.0f}", peer, f"{theirs:,.0f}", f"{theirs / ours if lower_is_better else ours / theirs:.1f}x"]


def main() -> None:
    parts = ["env", "replay", "learner", "train"]
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--capacity", type=int, default=1_000_000, help="transitions in the replay")
    args = parser.parse_args()
    comparison = Comparison(args)
    rows = [row for part in args.only for row in getattr(comparison, part)()]
    print(markdown([["what", "arcade-dqn", "peer", "peer's figure", "advantage"], *rows]))


if __name__ == "__main__":
    main()
