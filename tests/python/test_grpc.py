"""The services as seen by a Python client that is generated from `proto/`."""

import importlib
import queue
import stat
import struct
import subprocess
import sys
import time
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from harness import ROOT, dqn, settings, wait_until

DIRECT = [("grpc.enable_http_proxy", 0)]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    out = tmp_path_factory.mktemp("generated")
    options = [f"--proto_path={ROOT / 'proto'}", f"--python_out={out}", f"--grpc_python_out={out}"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *ROOT.glob("proto/**/*.proto")], check=True)
    sys.path.insert(0, str(out))
    names = ["run_pb2", "replay_pb2", "replay_pb2_grpc", "learner_pb2", "learner_pb2_grpc"]
    modules = [vars(importlib.import_module(f"arcade_dqn.v1.{name}")) for name in names]
    return SimpleNamespace(**{name: value for module in modules for name, value in module.items()})


def connect(address):
    channel = grpc.insecure_channel(address, DIRECT)
    grpc.channel_ready_future(channel).result(60)
    return channel


def raw(number):
    return b"\0" + struct.pack("<f", number)


def insert(api, stub, run, records, lanes=1):
    """Sends one chunk on a new stream, and waits until it is stored."""
    requests = queue.SimpleQueue()
    hello = api.InsertHello(run=run, stream=time.time_ns(), lanes=lanes, chunk_steps=100)
    requests.put(api.InsertRequest(hello=hello))
    responses = stub.Insert(iter(requests.get, None), timeout=60)
    try:
        next(response for response in responses if response.allowed > 0)
        requests.put(api.InsertRequest(chunk=api.Chunk(records=records)))
        next(response for response in responses if response.stored == 1)
    finally:
        requests.put(None)


def test_a_python_client_inserts_and_samples(api, cluster):
    replay = cluster.replay()
    stub, run = api.ReplayStub(connect(cluster.replay_address)), api.Run(protocol=1, id="python")
    shape = {"frame_bytes": 4, "float_frames": True, "stack": 2, "actions": 3, "return_steps": 2, "discount": 0.5}
    spec = api.TableSpec(capacity=100, min_size=10, samples_per_insert=4, batch_size=16, **shape)
    stub.Open(api.OpenRequest(run=run, spec=spec, learner=1))
    steps = [api.Record(kind="FRAME_KIND_STEP", action=t % 3, reward=t, frame=raw(t)) for t in range(1, 51)]
    insert(api, stub, run, [api.Record(kind="FRAME_KIND_START", frame=raw(0)), *steps])

    request = api.SampleRequest(hello=api.SampleHello(run=run), batches=3)
    batches = [response.batch for response in stub.Sample(iter([request]), timeout=60) if response.HasField("batch")]
    assert len(batches) == 3
    for batch in batches:
        numbers = [number for _, number in struct.iter_unpack("<Bf", batch.new_frames)]
        frames = dict(zip(batch.new_frame_ids, numbers, strict=True))
        states, next_states = (
            np.reshape([frames[i] for i in ids], (16, 2)) for ids in (batch.states, batch.next_states)
        )
        t = states[:, 1]
        assert (states[:, 0] == np.maximum(t - 1, 0)).all()
        assert (next_states == np.stack([t + 1, t + 2], axis=1)).all()
        assert (np.array(batch.actions) == (t + 1) % 3).all()
        assert (np.array(batch.returns) == t + 1 + (t + 2) / 2).all()
        assert set(batch.discounts) == {0.25}

    for bad in ("../elsewhere", ""):
        with pytest.raises(grpc.RpcError, match="run id"):
            stub.Open(api.OpenRequest(run=api.Run(protocol=1, id=bad), spec=spec, learner=1))
    stub.Close(api.CloseRequest(run=run, learner=1))
    assert replay.wait() == 0


def test_bad_messages_are_refused_with_their_cause_and_training_goes_on(api, cluster):
    cluster.replay()
    cluster.learner("cartpole", "--frames", "1B", *settings(replay__min_size=500))
    cluster.actor()
    run = api.Run(protocol=1, id=cluster.trains_on()["run_id"])
    channels = {"Replay": connect(cluster.replay_address), "Learner": connect(cluster.learner_address)}
    for name, channel in channels.items():
        check = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=f"arcade_dqn.v1.{name}")
        )
        assert check.status == health_pb2.HealthCheckResponse.SERVING
        assert f"arcade_dqn.v1.{name}" in ProtoReflectionDescriptorDatabase(channel).get_services()

    def start(frame):
        return [api.Record(kind="FRAME_KIND_START", frame=frame)]

    good = start(b"\0" + bytes(16))
    for asking, records, cause in [
        (api.Run(protocol=2, id=run.id), good, "protocol version 2"),
        (api.Run(protocol=1, id="other"), good, "not to run other"),
        (run, start(raw(1)), "does not decompress"),
        (run, start(b"\1\xff\xff"), "does not decompress"),
        (run, start(b"\0" + struct.pack("<4f", 0, 0, 0, np.nan)), "NaN"),
        (run, start(bytes(33 << 20)), "too large"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause):
            insert(api, api.ReplayStub(channels["Replay"]), asking, records)
    with pytest.raises(grpc.RpcError, match="decode"):
        list(channels["Replay"].stream_stream("/arcade_dqn.v1.Replay/Insert")(iter([b"\xff\xff\xff"])))

    learner = api.LearnerStub(channels["Learner"])
    nan = api.ActorMessage(report=api.ActorReport(games=[api.GameResult(score=np.nan)]))
    for hello, cause in [
        (api.ActorHello(run=api.Run(protocol=2)), "protocol version 2"),
        (api.ActorHello(run=run, emulators=5000), "4096"),
        (api.ActorHello(run=run, name="\x1b[2J"), "printable"),
        (api.ActorHello(run=run), "NaN"),
    ]:
        with pytest.raises(grpc.RpcError, match=cause):
            list(learner.Join(iter([api.ActorMessage(hello=hello), nan]), timeout=60))
    assert len(cluster.trains_on()["actors"]) == 1


def test_with_tls_only_a_client_from_the_same_authority_gets_anything(api, cluster):
    ours, theirs = cluster.directory / "ours", cluster.directory / "theirs"
    for directory in (ours, theirs):
        dqn("keygen", directory)
    key = (ours / "key.pem").read_bytes()
    assert "kept" in dqn("keygen", ours)
    assert (ours / "key.pem").read_bytes() == key
    assert stat.S_IMODE((ours / "key.pem").stat().st_mode) == 0o600
    cluster.tls = ["--tls", ours]
    replay, _ = cluster.replay(), cluster.learner("cartpole")
    cluster.status()
    wait_until(lambda: replay.get("/ready"))

    def secure(address, identity):
        files = [(identity / name).read_bytes() for name in ("key.pem", "cert.pem")] if identity else []
        credentials = grpc.ssl_channel_credentials((ours / "ca.pem").read_bytes(), *files)
        return grpc.secure_channel(address, credentials, [*DIRECT, ("grpc.ssl_target_name_override", "arcade-dqn")])

    def check(channel):
        return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20).status

    for address in (cluster.replay_address, cluster.learner_address):
        assert check(secure(address, ours)) == health_pb2.HealthCheckResponse.SERVING
        for stranger in (secure(address, theirs), secure(address, None), grpc.insecure_channel(address, DIRECT)):
            with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                check(stranger)
