import json
import tomllib

import pytest
from stack import Stack, free_ports, until


def test_up_trains_the_run_in_the_variables_and_exits_cleanly(checkout, tmp_path):
    variables = {
        "DQN_GAME": "breakout",
        "DQN_RECIPE": "quick",
        "DQN_SEED": "7",
        "DQN_FRAMES": "6k",
        "DQN_UNTIL_SCORE": "-1.5e9",
        "DQN_SET": "replay.min_size=1000 replay.samples_per_insert=1\neval.episodes=1 env.max_episode_frames=2000",
        "DQN_LEARNER_THREADS": "1",
    }
    with Stack.whole(checkout, **variables) as stack:
        stack.up(actors=4)
        assert stack.wait_for_exit() == [0] * 6
        assert [container.inspect()["RestartCount"] for container in stack.everyone()] == [0] * 6
        assert "done; next: dqn eval runs/breakout-quick-7" in stack.one("learner").log()
        stack.copy_runs(tmp_path)
        evaluation = ["run", "--rm", "-T", "--no-deps", "--entrypoint=dqn", "learner", "eval", "runs/breakout-quick-7"]
        assert len(json.loads(stack.compose(*evaluation, "--episodes=1", "--json"))["scores"]) == 1

        stack.up(actors=4)
        assert stack.wait_for_exit() == [0] * 6
        assert "already done" in stack.one("learner").log()

    run_dir = tmp_path / "breakout-quick-7"
    recipe = tomllib.loads((run_dir / "recipe.toml").read_text())
    assert (recipe["run"]["total_frames"], recipe["replay"]["min_size"], recipe["eval"]["episodes"]) == (6000, 1000, 1)
    assert "--until-score=-1.5e9" in json.loads((run_dir / "run.json").read_text())["command"]
    assert (run_dir / "model.safetensors").stat().st_size > 100_000


def test_another_machine_adds_actors_once_it_has_the_tls_files(checkout):
    replay, learner = free_ports(2)
    published = {"DQN_PUBLISH_ON": "127.0.0.1", "DQN_REPLAY_PORT": replay, "DQN_LEARNER_PORT": learner}
    addresses = {"DQN_REPLAY": f"127.0.0.1:{replay}", "DQN_LEARNER": f"127.0.0.1:{learner}"}
    # From the host's network, only the published ports lead to the run. The fixed metrics ports may be taken there.
    outside = {"network_mode": "host", "environment": {"DQN_METRICS": "127.0.0.1:0"}, "healthcheck": {"test": "true"}}
    with (
        Stack.whole(
            checkout, "compose.publish.yaml", DQN_GAME="cartpole", DQN_LEARNER_THREADS="1", **published
        ) as first,
        Stack(checkout, ["compose.actors.yaml"], {"actor": outside}, DQN_ACTOR_ENVS="3", **addresses) as second,
    ):
        first.up(actors=0)
        second.up(actors=1)
        until("the actor asks for its keys", lambda: "cannot read /tls/ca.pem" in second.one("actor").log())
        second.compose("down")

        keys = first.compose("exec", "-T", "replay", "tar", "-C", "/tls", "-c", ".")
        second.compose("run", "--rm", "-T", "--entrypoint=tar", "actor", "-C", "/tls", "-x", input=keys)
        second.up(actors=1)
        assert [actor["emulators"] for actor in first.wait_for_training(actors=1)["actors"]] == [3]


def test_actors_alone_need_both_addresses(checkout):
    stack = Stack(checkout, ["compose.actors.yaml"], {"actor": {}}, DQN_LEARNER="127.0.0.1:7002")
    with pytest.raises(RuntimeError, match="DQN_REPLAY"):
        stack.compose("config")


def test_only_the_override_reserves_a_gpu_and_only_for_the_learner(checkout):
    def reserved(*files):
        services = json.loads(Stack.whole(checkout, *files).compose("config", "--format=json"))["services"]
        return [name for name, service in services.items() if "nvidia" in json.dumps(service.get("deploy"))]

    assert reserved() == []
    assert reserved("compose.gpu.yaml") == ["learner"]
