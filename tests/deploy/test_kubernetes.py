"""The manifests against a real kube-apiserver, which validates and admits them. With no kubelet, no pod runs."""

import json
import secrets
import shutil
import subprocess
from contextlib import ExitStack

import pytest
from stack import ROOT, SERVICES, free_ports, required, run, tool, until


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    home, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex(16)
    clients, peers, port = free_ports(3)
    clients, peers = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
    (home / "tokens").write_text(f"{token},admin,1,system:masters\n")
    (home / "kubeconfig").touch()
    run(required("DQN_BIN"), "keygen", home / "signing")
    shutil.copytree(ROOT / "deploy/kubernetes", home / "manifests", ignore=shutil.ignore_patterns("tls"))
    run(required("DQN_BIN"), "keygen", home / "manifests/base/tls")
    servers = {
        "etcd": {
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
        },
        "kube-apiserver": {
            "etcd-servers": clients,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "cert-dir": "serving",
            "token-auth-file": "tokens",
            "service-account-issuer": "test",
            "service-account-key-file": "signing/cert.pem",
            "service-account-signing-key-file": "signing/key.pem",
            # It waits for an account that only the controller manager would make.
            "disable-admission-plugins": "ServiceAccount",
        },
    }
    connection = [f"--server=https://127.0.0.1:{port}", f"--token={token}", f"--cache-dir={home}/cache"]
    connection += [f"--kubeconfig={home}/kubeconfig", f"--certificate-authority={home}/serving/apiserver.crt"]

    def kubectl(*arguments, **options):
        common = [*connection, "--namespace=arcade-dqn", "--warnings-as-errors"]
        return run(tool("kubectl"), *common, *arguments, cwd=home / "manifests", **options)

    with ExitStack() as running:
        for name, flags in servers.items():
            command = [tool(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            server = running.enter_context(subprocess.Popen(command, cwd=home))
            running.callback(server.kill)
        until("the API server is ready", lambda: kubectl("get", "--raw=/readyz") == "ok")
        yield kubectl


@pytest.fixture(scope="module", params=["base", "gpu"])
def overlay(request, kubectl):
    kubectl("apply", "--validate=strict", f"--kustomize={request.param}")
    yield request.param
    # As the docs say to do between runs: a Job's pod cannot be changed.
    kubectl("delete", "job/learner")


def get(kubectl, name):
    return json.loads(kubectl("get", name, "--output=json"))


@pytest.fixture(scope="module")
def templates(kubectl, overlay):
    kinds = ("statefulset", "job", "deployment")
    return {
        name: get(kubectl, f"{kind}/{name}")["spec"]["template"] for kind, name in zip(kinds, SERVICES, strict=True)
    }


def admit(kubectl, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    return kubectl("create", "--dry-run=server", "--filename=-", input=json.dumps(pod))


def test_every_pod_is_admitted_under_the_restricted_policy(kubectl, templates):
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data-replay-0"}}
    for template in templates.values():
        assert "created" in admit(kubectl, template["spec"] | {"volumes": [*template["spec"]["volumes"], claim]})
    assert "created" in kubectl("create", "--dry-run=server", "--validate=strict", "--filename=runs-reader.yaml")
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        admit(kubectl, templates["actor"]["spec"] | {"securityContext": {}})


def test_every_pod_has_its_keys_its_settings_and_probes_that_can_reach_it(kubectl, templates):
    for template in templates.values():
        (container,) = template["spec"]["containers"]
        settings = {}
        for source in container["envFrom"]:
            settings |= get(kubectl, f"configmap/{source['configMapRef']['name']}")["data"]
        (mount,) = (mount for mount in container["volumeMounts"] if mount["mountPath"] == settings["DQN_TLS"])
        (volume,) = (volume for volume in template["spec"]["volumes"] if volume["name"] == mount["name"])
        assert set(get(kubectl, f"secret/{volume['secret']['secretName']}")["data"]) == {
            "ca.pem",
            "cert.pem",
            "key.pem",
        }
        assert "127.0.0.1:9100" in settings["DQN_METRICS"].split(",")
        assert container["livenessProbe"]["exec"]["command"] == ["probe", "live"]
        assert container["readinessProbe"]["exec"]["command"] == ["probe", "ready"]


def test_the_addresses_that_actors_are_given_lead_to_listening_pods(kubectl, templates):
    for name in ("replay", "learner"):
        service, (container,) = get(kubectl, f"service/{name}")["spec"], templates[name]["spec"]["containers"]
        port = service["ports"][0]["port"]
        assert service["selector"].items() <= templates[name]["metadata"]["labels"].items()
        assert f"--listen=0.0.0.0:{port}" in container["args"]
        assert f"--{name}={name}:{port}" in templates["actor"]["spec"]["containers"][0]["args"]


def test_only_the_overlay_asks_for_a_gpu_and_only_for_the_learner(overlay, templates):
    limits = {name: template["spec"]["containers"][0]["resources"]["limits"] for name, template in templates.items()}
    gpus = {name: limit["nvidia.com/gpu"] for name, limit in limits.items() if "nvidia.com/gpu" in limit}
    assert gpus == ({"learner": "1"} if overlay == "gpu" else {})


def test_actors_scale(kubectl, overlay):
    kubectl("scale", "deployment/actor", "--replicas=64")
    assert get(kubectl, "deployment/actor")["spec"]["replicas"] == 64
