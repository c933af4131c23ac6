"""Real processes that start late, die, freeze and lose their connections."""

import contextlib
import re
import shutil
import signal
import socket
import threading
import time

from harness import attempt, dqn, dqn_json, episodes, free_address, settings, wait_until

ENDLESS = [
    "cartpole",
    "--frames",
    "1B",
    *settings(replay__min_size=500, checkpoint__every_seconds=1, eval__every_frames=0),
]


def slots(status):
    return [(actor["first_slot"], actor["emulators"]) for actor in status["actors"]]


def actor_steps(actor):
    return actor.metric("dqn_actor_steps_total")


def newest(directory, pattern):
    return max((int(path.stem.split("-")[-1]) for path in directory.glob(pattern)), default=0)


def settled(read):
    """What `read` gives once it has stayed the same for longer than metrics take to be refreshed."""

    def unchanged():
        before = read()
        time.sleep(3)
        return before == read() and before

    return wait_until(unchanged)


class Cable:
    """Passes TCP connections on to an address, until they are cut."""

    def __init__(self, target):
        host, port = target.split(":")
        self.target, self.server, self.ends = (host, int(port)), socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            near, _ = self.server.accept()
            try:
                far = socket.create_connection(self.target)
            except OSError:
                near.close()
                continue
            for source, sink in ((near, far), (far, near)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.ends.append(source)
                threading.Thread(target=self.pump, args=(source, sink), daemon=True).start()

    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                # Time on the wire, so that a cut catches chunks and acknowledgements under way.
                time.sleep(0.002)
                sink.sendall(data)

    def cut(self):
        while self.ends:
            with contextlib.suppress(OSError):
                self.ends.pop().shutdown(socket.SHUT_RDWR)


def test_services_start_in_any_order_and_slots_are_dealt_again_as_actors_come_and_go(cluster):
    first = cluster.actor("--envs", 3)
    learner = cluster.learner(*ENDLESS)
    cluster.status(lambda status: status["bottleneck"] == "no replay server" and slots(status) == [(0, 3)])
    assert learner.get("/live")
    assert not learner.get("/ready")
    replay = cluster.replay()
    cluster.trains_on()
    assert all(service.get("/ready") for service in (first, learner, replay))
    second = cluster.actor("--envs", 5)
    cluster.status(lambda status: slots(status) == [(0, 3), (3, 5)])
    assert f"/{second.process.pid} " in dqn("status", "--learner", cluster.learner_address)
    first.stop()
    cluster.status(lambda status: slots(status) == [(0, 5)])
    cluster.trains_on()
    assert second.stop(signal.SIGTERM) == 143
    cluster.status(lambda status: status["bottleneck"] == "no actors")


def test_cut_connections_lose_and_repeat_no_step(cluster):
    cable = Cable(cluster.replay_address)
    replay, learner, actor = cluster.replay(), cluster.learner(*ENDLESS), cluster.actor(replay=cable.address)
    cluster.trains_on()
    for _ in range(15):
        wait_until(lambda: cable.ends)
        time.sleep(0.1)
        cable.cut()
    cluster.trains_on()
    learner.stop()
    taken, stored = settled(lambda: (actor_steps(actor), replay.metric("dqn_replay_inserted_steps_total")))
    assert taken == stored > 0


def test_a_killed_replay_server_returns_from_its_checkpoint_and_says_what_was_lost(cluster):
    replay, learner, actor = cluster.replay(), cluster.learner(*ENDLESS), cluster.actor()
    cluster.trains_on()
    wait_until(lambda: newest(cluster.directory, "data/*/needs-*.ckpt") >= 2)
    frames = cluster.status()["frames"]
    replay.stop()
    replay.start()
    restored = wait_until(
        lambda: re.search(r"restored the replay.* transitions=(\d+) lost_steps=(\d+) epoch=", replay.log())
    )
    assert int(restored[1]) > 0
    assert int(restored[1]) + int(restored[2]) + 16 * 5 >= frames
    assert cluster.trains_on()["frames"] > frames
    assert [learner.process.poll(), actor.process.poll()] == [None, None]


def test_a_killed_learner_resumes_and_actors_wait_for_it(cluster):
    # The replay is still filling, so only the learner's absence can hold the actor back.
    filling = settings(replay__min_size="20M", replay__capacity="20M")
    cluster.replay()
    learner, actor = cluster.learner(*ENDLESS, *filling), cluster.actor()
    wait_until(lambda: newest(cluster.run_dir, "checkpoints/learner-*.ckpt") >= 2 and actor_steps(actor) > 0)
    learner.stop()
    steps = settled(lambda: actor_steps(actor))
    learner.start()
    wait_until(lambda: actor_steps(actor) > steps)
    assert "resuming" in learner.log()
    cluster.status(lambda status: status["frames"] >= steps)
    frames = [int(row["frames"]) for row in episodes(cluster.run_dir)[:-1]]
    assert frames == sorted(frames)


def test_a_new_learner_fences_out_the_old(cluster):
    cluster.replay()
    old, _ = cluster.learner(*ENDLESS), cluster.actor()
    cluster.trains_on()
    copy = cluster.directory / "copy"
    copy.mkdir()
    shutil.copy(cluster.run_dir / "recipe.toml", copy)
    cluster.run_dir, cluster.learner_address = copy, free_address()
    new = cluster.learner(*ENDLESS)
    assert old.wait() == 1
    assert "another learner has taken over" in old.log()
    assert new.process.poll() is None

    cluster.run_dir, cluster.learner_address = cluster.directory / "stranger", free_address()
    stranger = cluster.learner(*ENDLESS)
    assert stranger.wait() == 1
    assert "belongs to run" in stranger.log()
    assert not cluster.run_dir.exists()


def test_a_frozen_learner_is_noticed_within_30_seconds_and_memory_stays_flat(cluster):
    replay, learner, actor = cluster.replay(), cluster.learner("pong", *settings(replay__min_size=500)), cluster.actor()
    cluster.trains_on()
    learner.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    before = [service.resident_megabytes() for service in (replay, actor)]
    wait_until(lambda: "lost the learner" in actor.log(), 28)
    assert all(service.resident_megabytes() < was + 5 for service, was in zip((replay, actor), before, strict=True))
    learner.process.send_signal(signal.SIGCONT)
    cluster.trains_on()


def test_a_run_whose_replay_is_gone_refills_it_with_no_burst_of_updates(tmp_path):
    train = ["train", "cartpole", "--run-dir", tmp_path, *settings(replay__min_size=2000)]
    first = dqn_json(*train, "--frames", 4000)
    [replay_data] = [path for path in (tmp_path / "checkpoints").iterdir() if path.is_dir()]
    shutil.rmtree(replay_data)
    second = dqn_json(*train, "--frames", 7000)
    assert 150 <= second["updates"] - first["updates"] <= 300


def test_a_full_disk_never_costs_the_last_checkpoint(tmp_path):
    train = ["train", "cartpole", "--run-dir", tmp_path, *settings(replay__min_size=500)]
    first = dqn_json(*train, "--frames", 1000)
    (tmp_path / "checkpoints/learner-000002.ckpt.partial").symlink_to("/dev/full")
    failed = attempt(*train, "--frames", 2000)
    assert failed.returncode == 1
    assert "No space left" in failed.stderr
    assert dqn_json(*train, "--frames", 1000)["updates"] == first["updates"]
