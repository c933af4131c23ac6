"""Reverb on the work of `dqn bench replay`: real Ms. Pac-Man frames, 5-step transitions of 4-frame stacks, priorities.

Client and server share this process, whose CPU time is what counts.
"""

import argparse
import itertools
import json
import os
import time
from pathlib import Path

import numpy as np
import reverb
import tensorflow as tf
from safetensors.numpy import load_file

BATCH, STACK, RETURN_STEPS = 32, 4, 5
SPAN = STACK + RETURN_STEPS
TABLE = "transitions"


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rollout", help="a file from `dqn rollout`")
    parser.add_argument("--capacity", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    frames = load_file(args.rollout)["frames"]
    sampler, remover = reverb.selectors.Prioritized(0.5), reverb.selectors.Fifo()
    server = reverb.Server([reverb.Table(TABLE, sampler, remover, args.capacity, reverb.rate_limiters.MinSize(1))])
    address = f"localhost:{server.port}"
    client = reverb.Client(address)

    # The structured writer makes its items in C++, which is Reverb's fastest way in.
    step = reverb.structured_writer.create_reference_step({"frame": None, "step": None})
    pattern = {"frames": step["frame"][-SPAN:], "steps": step["step"][-RETURN_STEPS:]}
    writer = client.structured_writer([reverb.structured_writer.create_config(pattern, TABLE)])
    action_and_reward = np.zeros(2, np.float32)
    start, empty = time.process_time(), resident_bytes()
    for frame in itertools.islice(itertools.cycle(frames), args.capacity + SPAN):
        writer.append({"frame": frame, "step": action_and_reward})
    writer.flush()
    inserts = args.capacity / (time.process_time() - start)
    size = (resident_bytes() - empty) / args.capacity

    dtypes = {"frames": tf.uint8, "steps": tf.float32}
    shapes = {"frames": tf.TensorShape([SPAN, 84, 84]), "steps": tf.TensorShape([RETURN_STEPS, 2])}
    dataset = reverb.TrajectoryDataset(
        address, TABLE, shapes=shapes, dtypes=dtypes, max_in_flight_samples_per_worker=4 * BATCH
    )
    batches, rng = dataset.batch(BATCH).as_numpy_iterator(), np.random.default_rng(0)
    next(batches)
    start, samples = time.process_time(), 0
    while time.process_time() - start < args.seconds:
        keys = next(batches).info.key
        client.mutate_priorities(TABLE, dict(zip(keys.tolist(), rng.random(BATCH).tolist(), strict=True)))
        samples += BATCH
    rate = samples / (time.process_time() - start)
    print(
        json.dumps(
            {"inserts_per_cpu_second": inserts, "samples_per_cpu_second": rate, "resident_bytes_per_transition": size}
        )
    )
    # The sampling threads would otherwise keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    main()
