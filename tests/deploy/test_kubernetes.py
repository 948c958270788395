import ssl
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.request import HTTPSHandler, ProxyHandler, build_opener

import pytest
import yaml

from roadcast.client import Client, Credentials, NotAllowed
from roadcast.service.certs import write_credentials
from tests.deploy.tools import DEPLOY, on_this_machine, output
from tests.services.rig import PATIENCE_S, Child, picture

KUBERNETES = "1.30"


@cache
def built(overlay):
    return list(yaml.safe_load_all(output("kustomize", "build", f"deploy/kubernetes/{overlay}")))


def pods(overlay):
    deployments = (each for each in built(overlay) if each["kind"] == "Deployment")
    return {each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in deployments}


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_manifests_fit_the_schemas_and_confine_their_pods(overlay):
    schemas = pytest.importorskip("kubernetes_validate")
    for resource in built(overlay):
        schemas.validate(resource, KUBERNETES, strict=True)
    with pytest.raises(schemas.ValidationError):
        schemas.validate(resource | {"spec": resource["spec"] | {"replica": 1}}, KUBERNETES, strict=True)

    assert pods(overlay).keys() == {"sender", "receiver"}
    for pod in pods(overlay).values():
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"] and "--insecure" not in container["args"]
        assert container["image"] == ("roadcast:gpu" if overlay == "gpu" else "roadcast:cpu")
        limits = {"cpu", "memory", *(["nvidia.com/gpu"] if overlay == "gpu" else [])}
        assert container["resources"]["limits"].keys() == limits
        assert all(f"0.0.0.0:{port['containerPort']}" in container["args"] for port in container["ports"])


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_the_senders_service_carries_its_datagrams(overlay):
    by_name = {each["metadata"]["name"]: each for each in built(overlay) if each["kind"] == "Service"}
    inside = {port["name"]: port for port in pods(overlay)["sender"]["containers"][0]["ports"]}
    carried = {
        (
            port["protocol"],
            inside[port["targetPort"]]["protocol"],
            inside[port["targetPort"]]["containerPort"],
        )
        for port in by_name["sender"]["spec"]["ports"]
        if port["port"] == 50051
    }
    assert carried == {("TCP", "TCP", 50051), ("UDP", "UDP", 50051)}


def test_a_rollout_needs_no_spare_gpu():
    strategies = [each["spec"]["strategy"] for each in built("gpu") if each["kind"] == "Deployment"]
    assert len(strategies) == 2
    assert all(each["type"] == "Recreate" or each["rollingUpdate"]["maxSurge"] == 0 for each in strategies)


def mount_secrets(pod, secrets, root):
    """Lays out the files that the pod would see, and no others."""
    volumes = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
    for mount in pod["containers"][0]["volumeMounts"]:
        if secret := volumes[mount["name"]]:
            folder = Path(f"{root}{mount['mountPath']}")
            folder.mkdir(parents=True)
            for item in secret["items"]:
                (folder / item["path"]).write_bytes(
                    (secrets / secret["secretName"] / item["key"]).read_bytes()
                )


@pytest.mark.slow
def test_the_pods_own_commands_secrets_and_probes_work_together(tmp_path):
    addresses, children = {}, {}
    for name in pods("base"):
        write_credentials(tmp_path / f"roadcast-{name}", [name], [], 1)
    with ExitStack() as running:
        for name in ("sender", "receiver"):
            pod, root = pods("base")[name], tmp_path / name
            (container,) = pod["containers"]
            mount_secrets(pod, tmp_path, root)
            env = {
                each["name"]: each.get("value", "receiver-5d8f-x2").replace("/secrets", f"{root}/secrets")
                for each in container["env"]
            }
            command = on_this_machine(container["args"], addresses)
            children[name] = running.enter_context(Child(*command, **env, ROADCAST_DETECTOR="none"))
            ready = children[name].wait_for("ready")
            assert ready["tls"] and ready["credentials"]
            port = container["ports"][0]["containerPort"]
            addresses[f"{name}:{port}"] = ready["listen"]

            _, script, probed, ca = container["startupProbe"]["exec"]["command"]
            probe = [sys.executable, DEPLOY / Path(script).name, ready["listen"], f"{root}{ca}"]
            assert probed == f"127.0.0.1:{port}" and subprocess.run(probe).returncode == 0
            https = build_opener(
                ProxyHandler({}), HTTPSHandler(context=ssl.create_default_context(cafile=probe[-1]))
            )
            for kind in ("readinessProbe", "livenessProbe"):
                get = container[kind]["httpGet"]
                with https.open(f"{get['scheme'].lower()}://{ready['http']}{get['path']}") as answer:
                    assert answer.status == 200
        assert children["receiver"].wait_for("subscribed")["name"] == "receiver-5d8f-x2"

        def publish(token):
            credentials = Credentials(tmp_path / "roadcast-sender/ca.pem", token=token.read_text())
            with Client(addresses["sender:50051"], credentials, timeout_s=PATIENCE_S) as client:
                return client.publish(picture())

        assert publish(tmp_path / "roadcast-sender/publisher.token").receivers == 1
        for token in (
            tmp_path / "receiver/secrets/sender/receiver.token",
            tmp_path / "roadcast-receiver/operator.token",
        ):
            with pytest.raises(NotAllowed):
                publish(token)
        assert children["receiver"].stop() == 0
        assert subprocess.run(probe, capture_output=True).returncode == 1
