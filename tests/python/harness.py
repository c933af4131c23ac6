"""Runs the real `dqn` binary, as commands and as long-lived services."""

import csv
import json
import os
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 180
# The binary must find libtorch by itself, as it does for users.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in {"LD_LIBRARY_PATH", "RUST_LOG"}}


def command(*args):
    assert "DQN_BIN" in os.environ, "run the tests with scripts/test"
    return [os.environ["DQN_BIN"], *map(str, args)]


def settings(**values):
    """`replay__min_size=5` becomes `--set replay.min_size=5`."""
    return [word for key, value in values.items() for word in ("--set", f"{key.replace('__', '.')}={value}")]


def attempt(*args, cwd=None, env=None):
    environment = ENVIRONMENT | (env or {})
    return subprocess.run(command(*args), cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)


def dqn(*args, **options):
    done = attempt(*args, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def dqn_json(*args, **options):
    return json.loads(dqn(*args, "--json", **options))


def refusal(*args, **options):
    done = attempt(*args, **options)
    assert done.returncode in (1, 2), done.stderr
    assert "panicked" not in done.stderr
    assert done.stderr.count("error:") == 1, done.stderr
    return done.stderr


def episodes(run_dir):
    with open(run_dir / "episodes.csv", newline="") as file:
        return list(csv.DictReader(file))


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return result


class Service:
    """A `dqn` process with its log in a file and its metrics on a port. It can be killed and started again."""

    def __init__(self, log_path, *args, monitored=True):
        self.log_path, self.monitor = log_path, free_address()
        self.args = [*args, "--metrics", self.monitor] if monitored else args
        self.start()

    def start(self):
        with open(self.log_path, "a") as log:
            self.process = subprocess.Popen(command(*self.args), env=ENVIRONMENT, stdout=log, stderr=log)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.wait()

    def wait(self):
        return self.process.wait(PATIENCE)

    def log(self):
        return self.log_path.read_text()

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://{self.monitor}{path}", timeout=10).read().decode()
        except OSError:
            return None

    def metric(self, name):
        lines = (self.get("/metrics") or "").splitlines()
        return next((float(line.split()[1]) for line in lines if line.startswith(f"{name} ")), 0.0)

    def resident_megabytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Cluster:
    """Starts services at matching addresses, and kills what is left of them."""

    def __init__(self, directory):
        self.directory, self.run_dir = directory, directory / "run"
        self.replay_address, self.learner_address = free_address(), free_address()
        self.services, self.tls = [], []

    def start(self, *args, **options):
        self.services.append(Service(self.directory / f"{len(self.services)}-{args[0]}.log", *args, **options))
        return self.services[-1]

    def replay(self):
        return self.start("replay", "--listen", self.replay_address, "--data-dir", self.directory / "data", *self.tls)

    def learner(self, game, *args):
        addresses = ["--listen", self.learner_address, "--replay", self.replay_address]
        return self.start("learner", game, *addresses, "--run-dir", self.run_dir, "--threads", 1, *args, *self.tls)

    def actor(self, *args, replay=None):
        addresses = ["--learner", self.learner_address, "--replay", replay or self.replay_address]
        return self.start("actor", *addresses, "--threads", 1, *args, *self.tls)

    def status(self, condition=lambda status: True, seconds=PATIENCE):
        def satisfying():
            done = attempt("status", "--learner", self.learner_address, "--json", *self.tls)
            status = done.returncode == 0 and json.loads(done.stdout)
            return status if status and condition(status) else None

        return wait_until(satisfying, seconds)

    def trains_on(self):
        updates = self.status()["updates"]
        return self.status(lambda status: status["updates"] > updates + 200)

    def close(self):
        for service in self.services:
            service.stop()
            print(f"--- {service.log_path.name}\n{service.log()[-3000:]}")
        assert not any("panicked" in service.log() for service in self.services)
