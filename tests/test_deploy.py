"""The files in deploy/, read by Compose, by Kustomize and by Ray's autoscaler. Nothing here starts a container."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import ray
import typer.main
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from urbanloc.platform import downloads
from urbanloc.platform.cli import program
from urbanloc.platform.cluster.launcher import GPU_WORK_ONLY
from urbanloc.storage.programs import installed
from urbanloc.vision.models.weights import has_xfeat

DEPLOY = Path(__file__).parent.parent / "deploy"
SECRETS = ("ADMIN_PASSWORD", "DATABASE_PASSWORD", "STORE_SECRET", "RAY_AUTH_TOKEN", "URBANLOC_API_TOKEN")


@pytest.fixture(scope="module")
def tools():
    return installed("deploy-tools", ["docker-compose 5.*", "kustomize 5.*"]) / "bin"


def compose(tools, secrets):
    command = [tools / "docker-compose", "--env-file", os.devnull, "--profile", "gpu", "config", "--format", "json"]
    return subprocess.run(command, cwd=DEPLOY, env=dict.fromkeys(secrets, "x"), capture_output=True, text=True)


def options_of(words):
    """As the real command parses them."""
    words = ["serve", *words[1:]] if words[0] == "serve-on-node" else list(words[1:])
    command = typer.main.get_command(program())
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context("urbanloc", words).params


def test_compose(tools):
    done = compose(tools, SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    for name in ("head", "cpu", "gpu", "service"):
        assert options_of(services[name]["command"])
        assert services[name]["platform"] == "linux/amd64"
        assert services[name]["environment"].items() >= {("RAY_AUTH_MODE", "token"), ("RAY_AUTH_TOKEN", "x")}


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(tools, secret):
    done = compose(tools, set(SECRETS) - {secret})
    assert done.returncode and secret in done.stderr


def test_kuberay(tools):
    built = subprocess.run([tools / "kustomize", "build", DEPLOY / "kubernetes"], capture_output=True, check=True)
    ray_cluster = next(each for each in yaml.safe_load_all(built.stdout) if each["kind"] == "RayCluster")
    node_types = _derive_autoscaling_config_from_ray_cr(ray_cluster)["available_node_types"]
    assert node_types["gpu"]["min_workers"] == 0 < node_types["gpu"]["max_workers"]
    spec = ray_cluster["spec"]
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        (container,) = group["template"]["spec"]["containers"]
        assert {"name": "RAY_AUTH_MODE", "value": "token"} in container["env"]
        assert container["image"].startswith("registry.example.org/")
        options = options_of(shlex.split(container["args"][0].partition("exec ")[2]))
        offered = node_types[group.get("groupName", "headgroup")]["resources"]
        assert (options.get("cpus", 0), options["gpus"]) == (offered["CPU"], offered.get("GPU", 0))
        assert options.get("gpu_work_only", False) == (GPU_WORK_ONLY in group.get("labels", {}))
        assert container["securityContext"] == spec["autoscalerOptions"]["securityContext"]


def test_the_image_is_given_every_file_that_it_copies():
    copied = re.findall(r"^COPY (?:--\S+ )?(\S+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    allowed = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sorted(copied) == sorted(allowed) and all((DEPLOY.parent / name).exists() for name in copied)


def test_fetch():
    fetched = ["postgis", "pdal", "exiftool", "facebook/dinov2-small", *["XFeat and LighterGlue"] * has_xfeat()]
    assert list(downloads.fetch(detector="none")) == fetched
