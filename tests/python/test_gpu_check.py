"""The GPU bundle, rehearsed on the CPU."""

import shutil
import subprocess
import sys

import pytest
from harness import ENVIRONMENT, ROOT


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bundle")
    subprocess.run([ROOT / "scripts/gpu-check", "pack", directory / "packed"], check=True)
    shutil.unpack_archive(
        shutil.make_archive(directory / "archive", "tar", directory / "packed"), directory / "unpacked"
    )
    shutil.rmtree(directory / "packed")
    return directory / "unpacked"


def run(bundle, out, *args, env=None):
    done = subprocess.run([sys.executable, bundle / "run", out, *args], env=ENVIRONMENT | (env or {}))
    return done.returncode, (out / "table.md").read_text()


def test_the_unpacked_bundle_runs_every_part(bundle, tmp_path):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 50 << 20
    status, table = run(bundle, tmp_path, "--device", "cpu")
    assert status == 0, table
    assert all(part in table for part in ("torch", "`btr`", "batch 32", "graphed PyTorch", "cores emulate", "Pong"))


def test_a_failed_part_does_not_stop_the_rest(bundle, tmp_path):
    status, table = run(bundle, tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert status == 1
    assert table.count("CUDA is not available") == 14
