import pytest
from harness import Cluster, dqn, settings


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture(scope="session")
def short_pong(tmp_path_factory):
    """A finished run of very short Pong games, with two evaluations. Tests must not change it."""
    run_dir = tmp_path_factory.mktemp("pong") / "run"
    short = settings(replay__min_size=500, env__max_episode_frames=400, eval__every_frames=3000, eval__episodes=2)
    dqn("train", "ALE/Pong-v5", "--frames", "7k", "--run-dir", run_dir, *short)
    return run_dir
