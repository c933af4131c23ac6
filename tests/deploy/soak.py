"""Trains under Compose while a random service is killed again and again. Run it as root, with the tests' variables."""

import argparse
import json
import random
import re
import time
from collections import Counter
from pathlib import Path

from stack import SERVICES, Stack, base_image, staged_checkout

RESULT = re.compile(r"score (\S+) \(.*\) after (\d+) frames, (\d+) updates")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--game", default="pong", help="what to learn")
    parser.add_argument("--score", type=float, default=18, help="the training score to reach")
    parser.add_argument("--frames", default="4M", help="give up after this many frames")
    parser.add_argument("--minutes", type=float, default=90, help="give up after this long")
    parser.add_argument("--actors", type=int, default=4, help="containers, of 4 emulators each")
    parser.add_argument("--learner-threads", default="1", help="the actors share the machine")
    parser.add_argument("--kill-every", type=float, default=60, metavar="SECONDS", help="the time between kills")
    parser.add_argument("--seed", type=int, default=0, help="of the run and of the victims")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the run and the services' logs here")
    return parser.parse_args()


def summary_of(stack: Stack) -> dict[str, float] | None:
    """The learner's last line gives the score, the frames and the updates."""
    found = RESULT.findall(stack.one("learner").log("--tail=20"))
    return dict(zip(("score", "frames", "updates"), map(json.loads, found[-1]), strict=True)) if found else None


def kill_until_done(stack: Stack, arguments: argparse.Namespace, began: float) -> Counter[str]:
    choices, kills, learner = random.Random(arguments.seed), Counter[str](), stack.one("learner")
    next_kill = began + arguments.kill_every
    while not learner.has_exited():
        now = time.monotonic()
        if now - began > 60 * arguments.minutes:
            raise TimeoutError(f"not done after {arguments.minutes} minutes")
        if now >= next_kill:
            next_kill += arguments.kill_every
            service, latest = choices.choice(SERVICES), learner.log("--tail=1").strip()
            if choices.choice(stack.containers(service)).kill():
                kills[service] += 1
                print(f"{(now - began) / 60:5.1f} min: killed the {service:7} | {latest}", flush=True)
        time.sleep(2)
    return kills


def main() -> int:
    arguments = parse_arguments()
    variables = {
        "DQN_GAME": arguments.game,
        "DQN_UNTIL_SCORE": str(arguments.score),
        "DQN_FRAMES": arguments.frames,
        "DQN_SEED": str(arguments.seed),
        "DQN_LEARNER_THREADS": arguments.learner_threads,
    }
    with base_image() as base, staged_checkout(base) as checkout, Stack.whole(checkout, **variables) as stack:
        stack.up(arguments.actors)
        began = time.monotonic()
        try:
            kills = kill_until_done(stack, arguments, began)
            minutes, summary = (time.monotonic() - began) / 60, summary_of(stack)
            print(json.dumps({**(summary or {}), "minutes": round(minutes, 1), "kills": kills}), flush=True)
            codes = stack.wait_for_exit()
        finally:
            if arguments.keep:
                arguments.keep.mkdir(parents=True, exist_ok=True)
                stack.copy_runs(arguments.keep)
                (arguments.keep / "services.log").write_text(stack.compose("logs", "--no-color"))
    print(f"exit codes: {codes}")
    return int(summary is None or summary["score"] < arguments.score or any(codes))


if __name__ == "__main__":
    raise SystemExit(main())
