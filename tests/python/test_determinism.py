import random
import time

import pytest
from harness import attempt, dqn, episodes, settings, wait_until

# Sticky actions, short games, noise and a small replay give a checkpoint the most to get wrong.
TRAIN = [
    *["train", "breakout", "--deterministic", "--threads", 6, "--frames", "10k"],
    *settings(env__sticky_actions=0.25, env__max_episode_frames=300, network__noisy_sigma=0.1),
    *settings(replay__min_size=400, replay__capacity=1000, replay__samples_per_insert=4),
    *settings(learner__target_every_updates=30, actor__epsilon_decay_steps=500, checkpoint__every_seconds=0.3),
]


def outcome(run_dir):
    games = [(row["frames"], row["score"], row["steps"], row["epsilon"]) for row in episodes(run_dir)]
    return (run_dir / "model.safetensors").read_bytes(), games


@pytest.fixture(scope="module")
def never_stopped(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("whole")
    done = attempt(*TRAIN, "--run-dir", run_dir)
    assert "threads=3" in done.stderr
    assert len(episodes(run_dir)) > 16
    return outcome(run_dir)


def newest_checkpoint(run_dir):
    return max(run_dir.glob("checkpoints/learner-*.ckpt"), default=run_dir)


def test_a_run_killed_again_and_again_ends_as_one_that_never_stopped(cluster, never_stopped):
    train, moments = cluster.start(*TRAIN, "--run-dir", cluster.run_dir, monitored=False), random.Random(1)
    for _ in range(4):
        seen = newest_checkpoint(cluster.run_dir)
        wait_until(lambda seen=seen: newest_checkpoint(cluster.run_dir) != seen or train.process.poll() is not None)
        time.sleep(moments.uniform(0, 0.3))
        train.stop()
        train.start()
    assert train.wait() == 0
    assert "resuming" in train.log()
    assert outcome(cluster.run_dir) == never_stopped


@pytest.mark.parametrize("damaged", ["learner-*.ckpt", "*/table-*.ckpt"])
def test_a_damaged_checkpoint_falls_back_says_so_and_changes_nothing(tmp_path, never_stopped, damaged):
    shorter = [word if word != "10k" else "8k" for word in TRAIN]
    dqn(*shorter, "--run-dir", tmp_path)
    newest = max((tmp_path / "checkpoints").glob(damaged))
    newest.write_bytes(newest.read_bytes()[:-1])
    resumed = attempt(*TRAIN, "--run-dir", tmp_path)
    assert newest.name in resumed.stderr
    assert "falling back" in resumed.stderr
    assert outcome(tmp_path) == never_stopped
    assert len(list(tmp_path.glob("checkpoints/learner-*"))) <= 3


def test_another_seed_gives_other_weights(tmp_path):
    for seed in (0, 1):
        dqn("train", "cartpole", "--deterministic", "--frames", 500, "--seed", seed, "--run-dir", tmp_path / str(seed))
    assert all(ours != theirs for ours, theirs in zip(outcome(tmp_path / "0"), outcome(tmp_path / "1"), strict=True))
