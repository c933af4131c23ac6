"""Run directories that earlier releases wrote. Each `run.json` has the command that made it."""

import json
import shutil
from pathlib import Path

import pytest
from harness import dqn, dqn_json, episodes

RELEASED = sorted((Path(__file__).parent / "released").iterdir())


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.name)
def test_a_released_run_is_evaluated_reported_and_resumed(tmp_path, released):
    run_dir = shutil.copytree(released, tmp_path / "run")
    games = episodes(run_dir)
    assert dqn_json("eval", run_dir, "--episodes", 2)["mean"] >= 8
    dqn("report", run_dir, cwd=tmp_path)
    assert "cartpole" in (tmp_path / "report.csv").read_text()

    command = json.loads((run_dir / "run.json").read_text())["command"][1:]
    command[command.index("--frames") + 1] = "1000"
    assert dqn_json(*command, cwd=tmp_path)["frames"] >= 1000
    assert episodes(run_dir)[: len(games)] == games != episodes(run_dir)
    assert dqn("config", "--recipe", run_dir / "recipe.toml") == dqn(
        "config", "--recipe", released / "recipe.toml", "--set", "run.total_frames=1000"
    )
