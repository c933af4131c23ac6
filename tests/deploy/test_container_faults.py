"""One run lives through every test here, as a user's would through days of faults."""

import os
import random
import time
from contextlib import ExitStack, contextmanager

import pytest
from stack import SERVICES, Stack, run, until

ACTORS = 2
NOTICE_SECONDS = 30
# Who misses each service, and what they say.
WITNESSES = {
    "actor": ("learner", "an actor left"),
    "learner": ("actor", "lost the learner"),
    "replay": ("learner", "lost the replay server"),
}


@pytest.fixture(scope="module")
def stack(checkout):
    variables = {"DQN_FRAMES": "1000M", "DQN_SET": "checkpoint.every_seconds=1", "DQN_LEARNER_THREADS": "1"}
    with Stack.whole(checkout, DQN_GAME="cartpole", **variables) as stack:
        stack.up(ACTORS)
        stack.wait_for_training(ACTORS)
        yield stack


@pytest.fixture(autouse=True)
def show_logs_on_failure(stack):
    yield
    print(stack.compose("logs", "--no-color", "--tail=20"))


@contextmanager
def frozen(_stack, _service, container):
    run("docker", "pause", container.id)
    try:
        yield
    finally:
        run("docker", "unpause", container.id)


@contextmanager
def partitioned(stack, service, container):
    run("docker", "network", "disconnect", stack.network, container.id)
    try:
        yield
    finally:
        run("docker", "network", "connect", f"--alias={service}", stack.network, container.id)


def test_services_are_healthy_unprivileged_and_unpublished(stack):
    for container in stack.everyone():
        until("it is healthy", container.is_healthy)
        assert run("docker", "exec", container.id, "id", "-u") == "10001"
        assert run("docker", "exec", container.id, "stat", "--format=%a", "/tls/key.pem") == "600"
        assert not container.inspect()["HostConfig"]["PortBindings"]


def test_a_killed_service_comes_back_by_itself_and_the_run_goes_on(stack):
    choices = random.Random(0)
    until("there is a checkpoint", lambda: stack.status()["seconds"] > 3)
    before = stack.status()
    for service in choices.sample(SERVICES, len(SERVICES)):
        victim = choices.choice(stack.containers(service))
        restarts = victim.inspect()["RestartCount"]
        assert victim.kill()
        until(f"the {service} restarts", lambda: victim.inspect()["RestartCount"] > restarts)  # noqa: B023
        assert stack.wait_for_training(ACTORS)["run_id"] == before["run_id"]
    assert stack.status()["frames"] > before["frames"]
    assert "restored the replay" in stack.one("replay").log()


# Each case waits 20 s for keepalives to fail, so the rest are left to DQN_ALL_FAULTS=1.
CASES = [(frozen, "replay+actor"), (partitioned, "learner")]
if os.environ.get("DQN_ALL_FAULTS"):
    CASES += [
        (fault, service) for fault in (frozen, partitioned) for service in SERVICES if (fault, service) not in CASES
    ]


@pytest.mark.parametrize(("fault", "services"), CASES)
def test_a_silent_peer_is_noticed_and_taken_back(stack, fault, services):
    restarts = [container.inspect()["RestartCount"] for container in stack.everyone()]
    with ExitStack() as faults:
        began = time.time()
        for service in services.split("+"):
            faults.enter_context(fault(stack, service, stack.one(service)))
        for service in services.split("+"):
            witness, complaint = WITNESSES[service]
            seconds = stack.one(witness).seconds_until_logged(complaint, began)
            print(f"the {witness} missed the {service} after {seconds:.1f} s")
            assert seconds < NOTICE_SECONDS
    stack.wait_for_training(ACTORS)
    assert [container.inspect()["RestartCount"] for container in stack.everyone()] == restarts


def test_down_and_up_lose_nothing(stack):
    before = stack.status()
    stack.compose("stop")
    assert set(stack.wait_for_exit()) == {143}
    stack.compose("down")
    stack.up(actors=0)
    after = until("the learner has its replay", lambda: (status := stack.status())["replay_transitions"] and status)
    assert after["run_id"] == before["run_id"]
    assert after["updates"] >= before["updates"]
    assert after["replay_transitions"] >= before["replay_transitions"]
