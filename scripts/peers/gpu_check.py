#!/usr/bin/env python3
"""Checks and times the CUDA path beside PyTorch, and writes OUT_DIR/table.md. A failed part stops no other."""

import argparse
import importlib.metadata
import importlib.util
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import BenchmarkError, Figures, figures, markdown

BUNDLE = Path(__file__).resolve().parent
TIME_LIMIT = 460
# For each precision: the updates compared, and the relative differences allowed in results and in the gradient.
# bf16 has three digits, and its rounding flips some ReLUs.
COMPARISONS = {"fp32": (8, 0.01, 0.05), "bf16": (1, 0.1, 0.3)}
Row = list[str]


class Check:
    def __init__(self, device: str, out: Path) -> None:
        self.device, self.out, self.is_rehearsal = device, out, device == "cpu"
        self.seconds: float = 0.5 if self.is_rehearsal else 5
        self.large_batch = 64 if self.is_rehearsal else 512
        self.deadline = time.monotonic() + TIME_LIMIT
        self.log: list[str] = []

    def run(self, *command: object, limit: float = 60) -> Figures:
        return figures(*command, seconds=min(limit, self.deadline - time.monotonic()), log=self.log)

    def bench(self, part: str, recipe: str, *options: object, seconds: float | None = None) -> Figures:
        common = ["--recipe", recipe, "--device", self.device, "--seconds", seconds or self.seconds, "--json"]
        return self.run(BUNDLE / "dqn", "bench", part, *common, *options)

    def pytorch(self, mode: str, batch: int) -> float:
        options = ["--batch", batch, "--device", self.device, "--seconds", self.seconds]
        return self.run(sys.executable, BUNDLE / "pytorch_learner.py", mode, *options)["samples_per_second"]

    def versions(self) -> Iterator[Row]:
        built, found = (BUNDLE / "torch-version").read_text().strip(), importlib.metadata.version("torch")
        if found.split("+")[0] != built.split("+")[0]:
            raise BenchmarkError(f"the bundle is for torch {built}, and this is {found}: pack it with --torch")
        yield ["torch", found, f"the bundle is for {built}", ""]

    def results(self, recipe: str, precision: str) -> Iterator[Row]:
        updates, tolerance, gradient_tolerance = COMPARISONS[precision]
        keys = [f"learner.batch_size={4 if self.is_rehearsal else 32}", f"network.precision={precision}"]
        found = self.bench("learner", recipe, "--compare", updates, *(f"--set={key}" for key in keys))
        loss, values, gradient = (found[f"relative_{name}_difference"] for name in ("loss", "q", "gradient"))
        graph = found["used_graph"]
        text = f"loss {loss:.1e}, Q {values:.1e}, gradient {gradient:.1e}, {'in a graph' if graph else 'eager'}"
        is_close = loss <= tolerance and values <= tolerance and gradient <= gradient_tolerance
        if not (is_close and (graph or self.is_rehearsal)):
            raise BenchmarkError(text)
        what = f"`{recipe}` in {precision}: relative differences up to update {updates}"
        yield [what, text, "the CPU in fp32", f"below {tolerance}; gradient {gradient_tolerance}"]

    def small_batches(self) -> Iterator[Row]:
        ours, eager = self.bench("learner", "nature")["updates_per_second"], self.pytorch("eager", 32) / 32
        yield [
            "updates/s, 2015 network, batch 32",
            f"{ours:,.0f}",
            f"{ours / eager:.1f}x eager PyTorch ({eager:,.0f})",
            "5x",
        ]

    def large_batches(self) -> Iterator[Row]:
        what, batch = f"samples/s, batch {self.large_batch}, fed by the replay server", self.large_batch
        ours = self.bench(
            "learner", "nature", "--fed", f"--set=learner.batch_size={batch}", seconds=2 * self.seconds + 1
        )["samples_per_second"]
        for mode, peer, target in [
            ("host", "eager PyTorch fed from the host", "2x"),
            ("graphed", "graphed PyTorch on resident data", "the ceiling"),
        ]:
            theirs = self.pytorch(mode, batch)
            yield [what, f"{ours:,.0f}", f"{ours / theirs:.2f}x {peer} ({theirs:,.0f})", target]

    def whole_system(self) -> Iterator[Row]:
        envs, cores = 16 if self.is_rehearsal else 256, len(os.sched_getaffinity(0))
        keys = [f"actor.envs={envs}", f"learner.batch_size={self.large_batch}", "replay.samples_per_insert=4"]
        # Past the start, nearly every step needs the network.
        keys += ["actor.epsilon_start=0.1"]
        ours = self.bench("train", "nature", *(f"--set={key}" for key in keys), seconds=4 * self.seconds)
        one_core = self.run(BUNDLE / "dqn", "bench", "env", "pong", "--seconds", self.seconds, "--json")[
            "pong_frames_per_second"
        ]
        rate, what = (
            ours["frames_per_second"],
            f"frames/s, {envs} emulators, {ours['samples_per_insert']:.2f} samples per insert",
        )
        yield [what, f"{rate:,.0f}", f"{rate / (cores * one_core):.0%} of what {cores} cores emulate", "110,000"]

    def pong(self) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as run_dir:
            options = ["--until-score", 18, "--frames", "18k" if self.is_rehearsal else "1.5M", "--device", self.device]
            start = time.monotonic()
            run = self.run(BUNDLE / "dqn", "train", "pong", *options, "--run-dir", run_dir, "--json", limit=TIME_LIMIT)
            seconds = time.monotonic() - start
            shutil.copy(Path(run_dir, "episodes.csv"), self.out)
        score = "no finished game" if run["score"] is None else f"{run['score']:.1f}"
        result = f"{score} after {run['frames']:,} frames and {run['seconds']:.0f} s"
        yield ["Pong with `quick`", result, f"{seconds:.0f} s for the whole command", "18 in 60 s"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("--device", default="cuda", help="cpu rehearses the same steps, shortened")
    args = parser.parse_args()
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        parser.error(f"{sys.executable} has no torch")
    paths = [str(Path(torch.origin).parent / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, paths))
    args.out.mkdir(parents=True, exist_ok=True)

    check = Check(args.device, args.out)
    parts: dict[str, Callable[[], Iterator[Row]]] = {
        "torch": check.versions,
        **{
            f"results of `{name}` in {precision}": partial(check.results, name, precision)
            for name in ("quick", "nature", "apex", "rainbow", "btr")
            for precision in COMPARISONS
        },
        "batch 32": check.small_batches,
        "large batches": check.large_batches,
        "whole system": check.whole_system,
        "Pong": check.pong,
    }
    rows, failures = [["what", f"on {args.device}", "against", "target on an H100"]], 0
    for name, part in parts.items():
        print(f"checking {name}", file=sys.stderr)
        try:
            for row in part():
                rows.append(row)
        except (BenchmarkError, OSError, ValueError, TypeError, ZeroDivisionError) as error:
            rows.append([name, f"FAILED: {error}".replace("|", "/"), "", ""])
            failures += 1
        (args.out / "table.md").write_text(markdown(rows) + "\n")
        (args.out / "log.txt").write_text("\n".join(check.log))
    print(markdown(rows))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
