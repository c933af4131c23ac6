import json
import os
import pty
import signal
import subprocess
import tomllib
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from harness import ENVIRONMENT, attempt, command, dqn, dqn_json, episodes, refusal, settings, wait_until
from PIL import Image, ImageSequence
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

gymnasium.register_envs(ale_py)


def test_listings_and_completions():
    assert len(dqn("games").split()) == 104
    recipes = [line.split()[0] for line in dqn("recipes").splitlines()]
    assert recipes == ["quick", "nature", "dqn2013", "apex", "rainbow", "btr"]
    script = dqn("completions", "bash") + 'COMP_WORDS=(dqn tr); COMP_CWORD=1; _dqn dqn tr dqn; echo "$COMPREPLY"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "train\n"


def test_a_printed_recipe_is_a_recipe_file(tmp_path):
    printed = dqn("config", "--recipe", "nature", "--set", "replay.capacity=2M")
    assert tomllib.loads(printed)["replay"]["capacity"] == 2_000_000
    (tmp_path / "mine.toml").write_text(printed, encoding="utf-8-sig", newline="\r\n")
    assert dqn("config", "--recipe", tmp_path / "mine.toml") == printed


def test_a_rollout_is_what_gymnasium_shows_across_resets(tmp_path):
    actions = np.random.default_rng(0).integers(4, size=500)
    (tmp_path / "actions").write_text("\n\n".join(map(str, actions)), encoding="utf-8-sig", newline="\r\n")
    files = ["--actions", tmp_path / "actions", "--out", tmp_path / "out"]
    dqn("rollout", "BreakoutNoFrameskip-v4", *files, "--seed", 7, *settings(env__sticky_actions=0.25))
    ours = load_file(tmp_path / "out")
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("ALE/Breakout-v5", frameskip=1))
    env.reset(seed=7)
    for row, action in enumerate(actions):
        frame, reward, terminated, truncated, info = env.step(action)
        found = [ours[name][row] for name in ("rewards", "lives", "terminated", "truncated")]
        assert found == [reward, info["lives"], terminated, truncated]
        if terminated:
            # Gymnasium pools screens from the step before where a game ends early.
            env.reset()
        else:
            assert np.abs(ours["frames"][row].astype(int) - frame).max() <= 1
    assert ours["terminated"].any()
    (tmp_path / "actions").write_text("1\n4\n")
    assert "line 2" in refusal("rollout", "breakout", *files)


def test_a_run_directory_holds_the_run(short_pong):
    record = json.loads((short_pong / "run.json").read_text())
    assert (record["game"], record["protocol"].split()[0], len(record["rom_sha256"])) == ("pong", "noop", 64)
    assert all(row["truncated"] == "true" and int(row["steps"]) <= 100 for row in episodes(short_pong))
    evaluated = [int(line.split(",")[0]) for line in (short_pong / "evaluations.csv").read_text().splitlines()[1:]]
    assert evaluated[-1] >= 7000
    assert load_file(short_pong / "best.safetensors").keys() == load_file(short_pong / "model.safetensors").keys()
    events = EventAccumulator(str(short_pong)).Reload()
    assert {"loss", "mean_q", "epsilon", "score", "eval_score"} <= set(events.Tags()["scalars"])
    assert events.Scalars("loss")[-1].step >= 7000


def test_evaluation_plays_the_same_games_on_any_number_of_threads(tmp_path):
    dqn("train", "cartpole", "--frames", "100", "--run-dir", tmp_path)
    evaluate = ["eval", tmp_path, "--set", "eval.epsilon=1"]
    one, three = (dqn_json(*evaluate, "--episodes", 40, "--threads", threads) for threads in (1, 3))
    assert one == three
    assert one["mean"] == pytest.approx(np.mean(one["scores"]))
    assert one["interval"][0] < one["mean"] < one["interval"][1]
    assert len(one["scores"]) == 40
    # Were short games favoured, asking for fewer would give others than the first few.
    assert dqn_json(*evaluate, "--episodes", 5)["scores"] == one["scores"][:5]


def test_a_video_shows_the_game_in_colour_beside_its_values(short_pong, tmp_path):
    result = dqn_json("eval", short_pong, "--best", "--episodes", 1, "--video", tmp_path / "game.gif")
    assert result["protocol"] == "noop skip_frames=4 max_episode_frames=400"
    assert result["human_normalised"] == pytest.approx((result["mean"] + 20.7) / 35.3)
    frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(Image.open(tmp_path / "game.gif"))]
    assert len(frames) > 90
    assert tuple(frames[-1][100, 100]) == (144, 72, 17)
    assert (frames[10][:, 320:] != frames[-1][:, 320:]).any()
    assert ".gif or .mp4" in refusal("eval", short_pong, "--video", tmp_path / "game.avi")


def test_a_new_run_can_start_from_saved_weights(short_pong, tmp_path):
    dqn(
        "train",
        "pong",
        "--frames",
        "100",
        "--seed",
        5,
        "--run-dir",
        tmp_path,
        "--init-from",
        short_pong / "model.safetensors",
    )
    started, saved = (load_file(run_dir / "model.safetensors") for run_dir in (tmp_path, short_pong))
    for name, weight in saved.items():
        np.testing.assert_allclose(started[name], weight, atol=1e-5)


def test_ctrl_c_checkpoints_and_the_same_command_resumes_and_extends(cluster):
    train = ["train", "cartpole", "--run-dir", cluster.run_dir, *settings(replay__min_size=500)]
    first = cluster.start(*train, "--frames", "1B", monitored=False)
    wait_until(lambda: (cluster.run_dir / "episodes.csv").exists() and len(episodes(cluster.run_dir)) > 100)
    sockets = {os.readlink(entry) for entry in Path(f"/proc/{first.process.pid}/fd").iterdir() if entry.is_socket()}
    tcp = {f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()}
    assert not sockets & tcp
    assert first.stop(signal.SIGINT) == 130
    before = episodes(cluster.run_dir)

    frames = int(before[-1]["frames"]) + 3000
    resumed = attempt(*train, "--frames", frames, "--json")
    assert "restored the replay" in resumed.stderr
    assert episodes(cluster.run_dir)[: len(before)] == before
    summary = json.loads(resumed.stdout)
    assert summary["finished"]
    assert summary["updates"] == pytest.approx((frames - 500) / 4, abs=60)
    assert dqn_json(*train, "--frames", frames)["updates"] == summary["updates"]


def test_logs_can_be_json_and_follow_rust_log(tmp_path):
    train = ["train", "cartpole", "--frames", "5k", "--log-format", "json"]
    lines = [json.loads(line) for line in attempt(*train, cwd=tmp_path).stderr.splitlines()]
    wanted = {"frames", "updates", "score", "loss", "mean_q", "epsilon", "replay", "waiting"}
    assert any(wanted <= line.get("fields", line).keys() for line in lines)
    assert attempt(*train, "--seed", 1, cwd=tmp_path, env={"RUST_LOG": "error"}).stderr == ""


def test_a_terminal_shows_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    train = command("train", "cartpole", "--frames", "1B")
    with subprocess.Popen(train, cwd=tmp_path, env=ENVIRONMENT | {"TERM": "xterm"}, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        try:
            while not all(word in shown for word in (b"score", b"frames/s", b"left")):
                shown += os.read(ours, 4096)
                assert len(shown) < 100_000, shown
        finally:
            process.kill()
    assert b"training" not in shown


def test_an_interrupted_sweep_ends_in_one_report(cluster):
    directory = cluster.directory / "sweep"
    small = settings(replay__min_size=300, env__max_episode_frames=200, actor__envs=4)
    grid = ["pong", "breakout", "--seeds", "1-2", "--vary", "learner.return_steps=1,3"]
    sweep = ["sweep", *grid, "--frames", 2400, "--dir", directory, *small]
    first = cluster.start(*sweep, monitored=False)
    wait_until(lambda: len(list(directory.rglob("episodes.csv"))) >= 3)
    assert first.stop(signal.SIGINT) == 130
    dqn(*sweep)
    runs = [path.parent for path in directory.rglob("episodes.csv")]
    assert len(runs) == 8
    assert all(episodes(run) for run in runs)
    [report] = directory.rglob("*.html")
    assert all(word in report.read_text() for word in ("pong", "breakout", "return_steps=1", "return_steps=3"))
