"""One clear message, a non-zero exit, no panic and no half-made run."""

import os
import socket
from pathlib import Path

import pytest
from harness import attempt, dqn, refusal, settings, wait_until
from safetensors.numpy import load_file

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["pnog"], "pong"),
        (["empty.bin"], "empty.bin"),
        (["noise.bin"], "noise.bin"),
        (["missing.bin"], "missing.bin"),
        (["pong", "--set", "replay.capacty=5"], "`replay.capacity`"),
        (["pong", "--set", "learner.batch_size=0"], "at least 1"),
        (["pong", "--set", "replay.capacity=4B"], "GB of memory"),
        (["pong", "--recipe", "natur"], "`nature`"),
        (["pong", "--recipe", "noise.bin"], "noise.bin"),
        (["pong", "--frames", "0"], "total_frames"),
        (["pong", "--frames", "lots"], "not a count"),
        (["pong", "--device", "cuda"], "CUDA is not available: "),
        (["pong", "--init-from", "noise.bin"], "--init-from"),
        (["pong", "--run-dir", "noise.bin/run"], "noise.bin/run"),
        (["pong", "--run-dir", "/proc/run"], "/proc/run"),
        (["pong", "--metrics", "0.0.0.0:0"], "--tls"),
    ],
)
def test_train_refuses_and_leaves_nothing(tmp_path, args, cause):
    (tmp_path / "empty.bin").touch()
    (tmp_path / "noise.bin").write_bytes(bytes(range(256)) * 16)
    assert cause in refusal("train", *args, cwd=tmp_path, env=NO_GPU)
    assert sorted(path.name for path in tmp_path.rglob("*") if path.name != "runs") == ["empty.bin", "noise.bin"]


@pytest.mark.parametrize("service", [["replay"], ["learner", "pong"]])
def test_a_port_in_use_and_an_open_address_without_tls_are_refused(tmp_path, service):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        message = refusal(*service, "--listen", address, cwd=tmp_path)
    assert address in message
    assert "in use" in message
    assert "--tls" in refusal(*service, "--listen", "0.0.0.0:0", cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("args", "difference"),
    [
        (["breakout"], "its game is pong, not breakout"),
        (["pong", "--recipe", "nature"], "its recipe is quick, not nature"),
        (["pong", "--seed", "3"], "its seed is 0, not 3"),
        (["pong", "--set", "learner.batch_size=64"], "learner.batch_size is 32, not 64"),
    ],
)
def test_resuming_as_another_run_is_refused_with_the_difference(short_pong, args, difference):
    before = {path: path.stat().st_mtime_ns for path in short_pong.rglob("*")}
    assert difference in refusal("train", *args, "--run-dir", short_pong)
    assert before == {path: path.stat().st_mtime_ns for path in short_pong.rglob("*")}


def test_weights_that_are_not_part_of_a_run_are_never_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    assert "model.safetensors" in refusal("train", "cartpole", "--run-dir", tmp_path)
    assert (tmp_path / "model.safetensors").read_text() == "mine"


def test_two_processes_cannot_write_one_run_directory(cluster):
    cluster.learner("cartpole")
    wait_until((cluster.run_dir / "model.safetensors").exists)
    assert "another process" in refusal("train", "cartpole", "--run-dir", cluster.run_dir)


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_weights(tmp_path):
    diverging = settings(optimizer__learning_rate=1e9, network__torso="dqn2013", replay__min_size=100)
    squared = settings(learner__loss="squared", network__layer_norm=False)
    done = attempt("train", "pong", "--frames", "20k", "--run-dir", tmp_path, *diverging, *squared)
    assert done.returncode == 1
    assert "diverged" in done.stderr
    assert all(abs(weight).max() < 100 for weight in load_file(tmp_path / "model.safetensors").values())


def test_a_rom_file_trains_and_evaluates_after_the_file_has_gone(tmp_path):
    rom = tmp_path / "my game.bin"
    rom.write_bytes((Path(os.environ["ALE_SOURCE"]) / "src/ale/python/roms/breakout.bin").read_bytes())
    dqn("train", rom, "--frames", "1k", "--run-dir", tmp_path / "run", *settings(env__max_episode_frames=200))
    rom.unlink()
    assert "breakout: mean" in dqn("eval", tmp_path / "run", "--episodes", 1)
