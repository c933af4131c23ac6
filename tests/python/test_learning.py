import json

import pytest
from harness import dqn, dqn_json, episodes, settings, wait_until
from safetensors.numpy import load_file

# Random play balances the pole for about 22 steps.
LEARNED = 150

# The papers' periods are for 200M frames. No key that makes the agent what it is changes here.
SCALED_DOWN = settings(
    network__hidden_units=128,
    network__value_limit=100,
    learner__batch_size=64,
    learner__target_every_updates=50,
    learner__publish_every_updates=8,
    optimizer__learning_rate=1e-3,
    replay__min_size=1000,
    replay__samples_per_insert=8,
    actor__envs=16,
    actor__epsilon_decay_steps=3000,
    eval__every_frames=0,
)


@pytest.mark.parametrize("recipe", ["quick", "nature", "dqn2013", "apex", "rainbow", "btr"])
def test_every_recipe_learns_cartpole(tmp_path, recipe):
    goal = ["--until-score", LEARNED, "--frames", "200k", "--deterministic", "--threads", 1]
    summary = dqn_json("train", "cartpole", "--recipe", recipe, "--run-dir", tmp_path, *goal, *SCALED_DOWN)
    assert summary["score"] >= LEARNED


def test_cartpole_is_learned_by_separate_services_over_tls(cluster):
    dqn("keygen", cluster.directory / "tls")
    cluster.tls = ["--tls", cluster.directory / "tls"]
    services = [cluster.actor("--envs", 8), cluster.actor("--envs", 8), cluster.replay()]
    services.append(cluster.learner("cartpole", "--until-score", LEARNED, "--frames", "200k"))
    assert [service.wait() for service in services] == [0] * 4
    assert sum(float(row["score"]) for row in episodes(cluster.run_dir)[-16:]) / 16 >= LEARNED
    assert dqn_json("eval", cluster.run_dir)["mean"] > 100


def test_a_short_pong_run_works_as_separate_processes(cluster):
    short = settings(replay__min_size=1000, env__max_episode_frames=600)
    learner = cluster.learner("pong", "--frames", "12k", "--json", *short)
    wait_until((cluster.run_dir / "model.safetensors").exists)
    untrained = load_file(cluster.run_dir / "model.safetensors")
    services = [learner, cluster.replay(), cluster.actor()]
    assert [service.wait() for service in services] == [0] * 3
    summary = json.loads(learner.log().splitlines()[-1])
    assert summary["updates"] == pytest.approx((3000 - 1000) / 4, abs=50)
    assert len(episodes(cluster.run_dir)) == 16
    trained = load_file(cluster.run_dir / "model.safetensors")
    assert all((trained[name] != weight).any() for name, weight in untrained.items())
