"""deploy/'s Dockerfile and Compose files on the real engine, with $DQN_BIN in place of the build stage."""

import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[2]
SERVICES = ("replay", "learner", "actor")
PATIENCE_SECONDS = 300
T = TypeVar("T")


def required(variable: str) -> Path:
    if not os.environ.get(variable):
        raise RuntimeError(f"{variable} is not set; scripts/test sets it")
    return Path(os.environ[variable]).resolve()


def run(*command: object, **options: Any) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=900, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return str(done.stdout).strip()


def until(what: str, look: Callable[[], T | None]) -> T:
    """Polls until `look` gives something true. A command that fails counts as not yet."""
    deadline, failure = time.monotonic() + PATIENCE_SECONDS, None
    while time.monotonic() < deadline:
        try:
            if seen := look():
                return seen
        except RuntimeError as error:
            failure = error
        time.sleep(1)
    raise TimeoutError(f"gave up waiting until {what}") from failure


def unique_name() -> str:
    return f"dqn-test-{secrets.token_hex(4)}"


def free_ports(count: int) -> list[str]:
    with ExitStack() as held:
        return [str(held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]) for _ in range(count)]


@cache
def prepared() -> tuple[Path, Path]:
    """The base image's archive, and the directory of Compose and Kubernetes."""
    base, tools = run(ROOT / "tests/deploy/prepare").splitlines()
    return Path(base), Path(tools)


def tool(name: str) -> Path:
    return prepared()[1] / name


def libtorch_mounts(target: str) -> list[str]:
    """The host's libtorch, and the CUDA libraries beside it, which are too large to copy."""
    torch = required("LIBTORCH")
    parts = {"torch": torch, "nvidia": torch.parent / "nvidia"}
    return [f"{source}:{target}/{name}:ro" for name, source in parts.items() if source.exists()]


@contextmanager
def base_image() -> Iterator[str]:
    name = unique_name()
    run("docker", "import", prepared()[0], name)
    try:
        yield name
    finally:
        run("docker", "rmi", name)


@dataclass
class Checkout:
    """A copy of deploy/, whose Dockerfile has a build stage that only copies."""

    deploy: Path
    base: str
    image: str


@contextmanager
def staged_checkout(base: str) -> Iterator[Checkout]:
    with TemporaryDirectory() as directory:
        root = Path(directory)
        deploy = shutil.copytree(ROOT / "deploy", root / "deploy", ignore=shutil.ignore_patterns("tls", ".env"))
        shutil.copytree(required("ALE_SOURCE") / "src/ale/python/roms", root / "out/bin/roms")
        shutil.copy(required("DQN_BIN"), root / "out/bin/dqn")
        (root / "out/libtorch").mkdir()
        checkout, dockerfile = Checkout(deploy, base, unique_name()), deploy / "Dockerfile"
        build_stage = r"(?ms)^FROM \S+ AS build$.*?(?=^FROM )"
        stand_in = f"FROM scratch AS build\nLABEL {checkout.image}=build\nCOPY out /out\n"
        dockerfile.write_text(re.sub(build_stage, stand_in, dockerfile.read_text()))
        try:
            yield checkout
        finally:
            subprocess.run(["docker", "rmi", checkout.image], capture_output=True, check=False)
            run("docker", "image", "prune", "--force", f"--filter=label={checkout.image}")


@dataclass
class Container:
    id: str

    def inspect(self) -> Any:
        return json.loads(run("docker", "container", "inspect", self.id))[0]

    def has_exited(self) -> bool:
        return bool(self.inspect()["State"]["Status"] == "exited")

    def is_healthy(self) -> bool:
        return bool(self.inspect()["State"]["Health"]["Status"] == "healthy")

    def log(self, *options: str) -> str:
        command = ["docker", "logs", *options, self.id]
        return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout

    def seconds_until_logged(self, text: str, since: float) -> float:
        """By the log's own timestamps, so that slow polling adds nothing."""

        def find() -> str | None:
            lines = self.log("--timestamps", f"--since={since:.3f}").splitlines()
            return next((line for line in lines if text in line), None)

        return datetime.fromisoformat(until(f"the log says '{text}'", find).split()[0]).timestamp() - since

    def kill(self) -> bool:
        """Sends SIGKILL, if it is running. `docker kill` would count as a manual stop, which is never restarted."""
        pid = self.inspect()["State"]["Pid"]
        if pid:
            os.kill(pid, signal.SIGKILL)
        return bool(pid)


class Stack:
    """One Compose project. Leaving the `with` block removes all that it made."""

    def __init__(self, checkout: Checkout, files: list[str], overrides: dict[str, Any], **variables: str) -> None:
        """`overrides` maps each service to settings for it. Only a project that publishes ports has a way out."""
        self.name, self.checkout, self.services = unique_name(), checkout, list(overrides)
        self.network = f"{self.name}_default"
        self.variables = {"DQN_IMAGE": checkout.image, "RUNTIME_IMAGE": checkout.base, **variables}
        mounts = {"volumes": libtorch_mounts("/opt/dqn/libtorch")}
        override = {
            "services": {service: mounts | settings for service, settings in overrides.items()},
            "networks": {"default": {"internal": "compose.publish.yaml" not in files}},
        }
        (checkout.deploy / f"{self.name}.yaml").write_text(json.dumps(override))
        self.files = [f"--file={file}" for file in [*files, f"{self.name}.yaml"]]

    @classmethod
    def whole(cls, checkout: Checkout, *files: str, **variables: str) -> "Stack":
        return cls(checkout, ["compose.yaml", *files], {service: {} for service in SERVICES}, **variables)

    def __enter__(self) -> "Stack":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure:
                print(self.compose("logs", "--no-color", "--tail=40"))
        finally:
            self.compose("down", "--volumes", "--timeout=0")

    def compose(self, *arguments: object, **options: Any) -> str:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DQN_", "COMPOSE_"))}
        inherited.pop("RUST_LOG", None)
        program = os.environ.get("DQN_COMPOSE") or tool("docker-compose")
        command = [program, f"--project-name={self.name}", *self.files, *arguments]
        return run(*command, cwd=self.checkout.deploy, env=inherited | self.variables, **options)

    def up(self, actors: int) -> None:
        self.compose("up", "--detach", f"--scale=actor={actors}")

    def containers(self, service: str) -> list[Container]:
        labels = [
            f"--filter=label=com.docker.compose.{label}" for label in (f"project={self.name}", f"service={service}")
        ]
        return [Container(id) for id in run("docker", "ps", "--all", "--quiet", *labels).split()]

    def one(self, service: str) -> Container:
        return self.containers(service)[0]

    def everyone(self) -> list[Container]:
        return [container for service in self.services for container in self.containers(service)]

    def status(self) -> Any:
        return json.loads(run("docker", "exec", self.one("learner").id, "dqn", "status", "--json"))

    def wait_for_training(self, actors: int) -> Any:
        """Waits until, from now, the learner has made updates and every actor has taken steps."""
        first, stepped = until("the learner answers", self.status), set[str]()

        def progress() -> Any:
            status = self.status()
            stepped.update(actor["name"] for actor in status["actors"] if actor["steps_per_second"] > 0)
            all_step = len(status["actors"]) == actors == len(stepped)
            return status if all_step and status["updates"] > first["updates"] + 200 else None

        return until(f"training goes on with {actors} actors", progress)

    def wait_for_exit(self) -> list[int]:
        until("every service has exited", lambda: all(container.has_exited() for container in self.everyone()))
        return [container.inspect()["State"]["ExitCode"] for container in self.everyone()]

    def copy_runs(self, destination: Path) -> None:
        run("docker", "cp", f"{self.one('learner').id}:/data/runs/.", destination)
