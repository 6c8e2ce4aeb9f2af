"""Keeps the Dockerfile, the compose file and the manifest in step with the server and with each other."""

import os
import re
import subprocess
import sys
from importlib.metadata import version

import yaml

from slotwise.server.flags.parse import flags_of, parse_settings
from slotwise.server.flags.table import Settings
from tests.conftest import ROOT
from tests.deploy.fleet import DEPLOY, SERVICES
from tests.e2e.process import Server

DOCKERFILE = (ROOT / "Dockerfile").read_text()
PODS = {
    resource["metadata"]["name"]: resource["spec"]["template"]["spec"]
    for resource in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    if "template" in resource["spec"]
}


def test_the_image_copies_only_what_exists_and_is_not_ignored():
    sources = {source for line in re.findall(r"^COPY (?!--)(.*) ", DOCKERFILE, re.M) for source in line.split()}
    assert sources == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / source).exists() for source in sources)


def test_the_gateways_image_has_the_release_that_is_tested():
    assert f"smg=={version('smg')}" in DOCKERFILE


def test_every_variable_is_one_that_the_server_reads():
    text = "".join(path.read_text() for path in [ROOT / "Dockerfile", *DEPLOY.glob("*.*")])
    assert set(re.findall(r"LLAMA_\w+", text)) <= {flag.env for flag in flags_of(Settings).values()}


def test_a_replica_has_time_to_stop():
    pod = PODS["slotwise"]
    settings = parse_settings(pod["containers"][0]["args"], {}, Settings)
    assert settings.metrics and not settings.warnings
    assert settings.port == pod["containers"][0]["ports"][0]["containerPort"]
    assert settings.shutdown_timeout < pod["terminationGracePeriodSeconds"]
    assert settings.shutdown_timeout < int(SERVICES["replica-1"]["stop_grace_period"].removesuffix("s"))


def test_the_manifests_gateway_has_the_flags_that_are_tested():
    def flags(words):
        return [word for word in words if not word.startswith(("http://", "--api-key"))]

    assert flags(PODS["slotwise-gateway"]["containers"][0]["args"]) == flags(SERVICES["gateway"]["command"])


def test_the_health_check_follows_the_server(tiny_model_path):
    def check():
        environment = os.environ | {"LLAMA_ARG_PORT": str(server.port), "LLAMA_ARG_API_PREFIX": prefix}
        return subprocess.run([sys.executable, DEPLOY / "healthcheck.py"], env=environment, capture_output=True)

    with Server("-m", tiny_model_path, "-t", 1, "--api-key", "secret") as server:
        prefix = ""
        assert check().returncode == 0
        prefix = "health"
        assert b"answered 401" in check().stderr
    assert check().returncode == 1
