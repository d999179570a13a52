"""The manifests against a real API server. There is no kubelet, so no pod runs."""

import os
import secrets
from functools import partial

import pytest
import yaml

from tests.authority import issue
from tests.deploy.containers import from_kustomize
from tests.deploy.programs import ROOT, attempt, free_addresses, kustomize, of_kind, read_yaml, run, running
from tests.processes import eventually

FOLDERS = ["base", *sorted(f"overlays/{path.name}" for path in (ROOT / "k8s/overlays").iterdir())]
DRY_RUN = (
    "apply",
    "--dry-run=server",
    "--validate=strict",
    "--warnings-as-errors",
    "--namespace=sensecert",
    "-f-",
)


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    ca, cert, key = issue(folder)
    store, peer, api = free_addresses(3)
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    config = {
        "clusters": [
            {"name": "test", "cluster": {"server": f"https://{api}", "certificate-authority": str(ca)}}
        ],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    line = ("kubectl", f"--kubeconfig={folder}/kubeconfig")
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": f"http://{store}",
        "advertise-client-urls": f"http://{store}",
        "listen-peer-urls": f"http://{peer}",
        "initial-advertise-peer-urls": f"http://{peer}",
        "initial-cluster": f"default=http://{peer}",
    }
    server = {
        "etcd-servers": f"http://{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": api.split(":")[1],
        "endpoint-reconciler-type": "none",
        "tls-cert-file": cert,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{api}",
        "service-account-key-file": cert,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
    }
    with (
        (folder / "log").open("w") as log,
        running("etcd", *flags(etcd), env=env, stderr=log),
        running("kube-apiserver", *flags(server), env=env, stderr=log) as process,
    ):
        eventually(
            lambda: process.poll() or not attempt(*line, "get", "--raw=/readyz", env=env).returncode, 120
        )
        assert process.poll() is None, (folder / "log").read_text()
        must = partial(run, *line, env=env)
        must("apply", "-f", ROOT / "k8s/base/namespace.yaml", "-f", ROOT / "tests/deploy/operator-crds.yaml")
        must("wait", "--for=condition=Established", "crd", "--all")
        must("create", "serviceaccount", "default", "--namespace=sensecert")  # a controller's job
        yield must


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def pods(manifests):
    """Pod Security only warns about a Deployment. It refuses a Pod."""
    made = []
    for deployment in of_kind("Deployment", manifests):
        template = deployment["spec"]["template"]
        metadata = template["metadata"] | {"name": deployment["metadata"]["name"]}
        made.append({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
    return made


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_manifest_and_pod_is_accepted(kubectl, folder):
    manifests = kustomize(folder)
    manifests += pods(manifests)
    assert len(of_kind("Pod", manifests)) == 2
    assert kubectl(*DRY_RUN, input=yaml.safe_dump_all(manifests)).count("(server dry run)") == len(manifests)


def test_a_pod_that_is_only_baseline_is_rejected(kubectl):
    pod = pods(kustomize("base"))[0]
    del pod["spec"]["securityContext"]["seccompProfile"]
    with pytest.raises(AssertionError, match='forbidden: violates PodSecurity "restricted'):
        kubectl(*DRY_RUN, input=yaml.safe_dump(pod))


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_parts_agree(folder):
    """What no API server checks: selectors, ports, and time to drain."""
    manifests, containers = kustomize(folder), from_kustomize(folder)
    services = {each["metadata"]["name"]: each["spec"] for each in of_kind("Service", manifests)}
    for pod in pods(manifests):
        name, (server,) = pod["metadata"]["name"], pod["spec"]["containers"]
        env = containers[name.removeprefix("sensecert-")].env
        ports = {port["name"]: port["containerPort"] for port in server["ports"]}
        variables = {"grpc": "PORT", "health": "HEALTH_PORT", "metrics": "METRICS_PORT"}
        assert ports == {port: int(env[f"SENSECERT_{variable}"]) for port, variable in variables.items()}
        assert {server[f"{kind}Probe"]["grpc"]["port"] for kind in ("startup", "liveness", "readiness")} == {
            ports["health"]
        }
        assert all(ports[port["targetPort"]] == port["port"] for port in services[name]["ports"])
        labels = pod["metadata"]["labels"].items()
        assert [each for each, spec in services.items() if spec["selector"].items() <= labels] == [name]
        drain = float(env["SENSECERT_DRAIN_DELAY"]) + float(env["SENSECERT_DRAIN_TIMEOUT"])
        assert pod["spec"]["terminationGracePeriodSeconds"] > drain
    assert services["sensecert-sensor"]["clusterIP"] == "None"


def test_the_own_pipeline_example_reaches_both_services():
    for pod in pods(kustomize("overlays/own-pipeline")):
        assert pod["spec"]["containers"][0]["image"].startswith("registry.example.com/signs")
    containers = from_kustomize("overlays/own-pipeline").values()
    assert {container.env["SENSECERT_PIPELINES"] for container in containers} == {"/pipelines/signs"}


def test_the_operator_gets_the_same_rules():
    (rule,) = of_kind("PrometheusRule", kustomize("overlays/prometheus-operator"))
    assert rule["spec"] == read_yaml("deploy/prometheus/rules.yaml")
