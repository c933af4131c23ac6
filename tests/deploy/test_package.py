"""scripts/package's archive, in a container that has no checkout, no ROMs and nothing at the binary's RUNPATH."""

import json

import pytest
from stack import ROOT, libtorch_mounts, required, run

SHORT_PONG = [
    *("train", "pong", "--frames=6k", "--json", "--threads=1", "--set=replay.min_size=1000"),
    *("--set=replay.samples_per_insert=1", "--set=eval.episodes=1", "--set=env.max_episode_frames=2000"),
]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a package")
    archive = run(ROOT / "scripts/package", "--binary", required("DQN_BIN"), "out/dqn.tar.gz", cwd=directory)
    run("tar", "--extract", "--file", archive, cwd=directory)
    (directory / "arcade-dqn/link").symlink_to("dqn")
    return directory / "arcade-dqn"


def dqn(base, installed, options, *arguments):
    isolation = ["--rm", "--network=none", "--user=1234", "--tmpfs=/tmp", "--workdir=/tmp"]
    mount = f"--volume={installed}:/opt/my dqn:ro"
    return run("docker", "run", *isolation, mount, *options, base, "/opt/my dqn/link", *arguments)


def volumes(target):
    return [f"--volume={mount}" for mount in libtorch_mounts(target)]


def test_the_archive_trains_pong_on_a_given_libtorch(base, installed):
    summary = json.loads(dqn(base, installed, [*volumes("/wheels"), "--env=LIBTORCH=/wheels/torch"], *SHORT_PONG))
    assert (summary["game"], summary["finished"]) == ("pong", True)
    assert summary["frames"] >= 6000
    assert summary["updates"] > 0


def test_the_archive_finds_the_libtorch_that_set_up_fetched(base, installed):
    options = [f"--volume={required('DQN_CACHE')}:/home/me/.cache/arcade-dqn:ro", "--env=HOME=/home/me"]
    assert "pong" in dqn(base, installed, options, "games")


def test_a_wrong_libtorch_is_named(base, installed):
    with pytest.raises(RuntimeError, match=r"LIBTORCH is /nowhere, which has no lib/libtorch\.so"):
        dqn(base, installed, ["--env=LIBTORCH=/nowhere"], "games")
