"""Runs a benchmark that prints JSON, and lays out the results."""

import json
import subprocess
from collections.abc import Sequence

Figures = dict[str, float]


class BenchmarkError(Exception):
    pass


def figures(*command: object, seconds: float | None = None, log: list[str] | None = None) -> Figures:
    """The JSON on the last line that `command` prints within `seconds`. All that it prints is added to `log`."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, capture_output=True, text=True, timeout=seconds)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BenchmarkError(str(error)) from error
    if log is not None:
        log.append(f"$ {' '.join(words)}\n{done.stderr}{done.stdout}")
    if done.returncode != 0:
        raise BenchmarkError((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
    result: Figures = json.loads(done.stdout.splitlines()[-1])
    return result


def markdown(rows: Sequence[Sequence[str]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
