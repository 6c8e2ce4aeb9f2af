"""The shipped configuration, alerts and dashboard, in a real Prometheus that scrapes a real fleet."""

import json
import math
import re
import subprocess
import sys

import pytest
import yaml

from tests.conftest import ROOT
from tests.deploy.fleet import DEPLOY, KEY, Program
from tests.e2e.process import Server, eventually, free_port, no_downloads

DASHBOARD = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
PANELS = {
    f"{panel['title']}: {target['legendFormat']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}
RULES = DEPLOY / "prometheus" / "alerts.yaml"
ALERTS = {rule["alert"]: rule["expr"] for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}
SELECTOR = re.compile(r"\b(up\b|(?:llamacpp:|slotwise_)\w+)(?:\{(.*?)\})?")


def ask(prometheus, path, **parameters):
    reply = prometheus.http.get(f"/api/v1/{path}", params=parameters).json()
    assert reply["status"] == "success", reply
    return reply["data"]


def evaluate(prometheus, query):
    query = query.replace("$instance", ".+").replace("$model", ".*").replace("$__rate_interval", "5m")
    return [float(series["value"][1]) for series in ask(prometheus, "query", query=query)["result"]]


def configuration(fleet, router, folder):
    config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(RULES.with_name(name)) for name in config["rule_files"]]
    (folder / "key").write_text(KEY)
    for job in config["scrape_configs"]:
        for group in job["static_configs"]:
            group["targets"] = [fleet.addresses[target] for target in group["targets"]]
        if job["job_name"] == "slotwise":
            job["static_configs"].append({"targets": [f"127.0.0.1:{router.port}"]})
        if "authorization" in job:
            job["authorization"]["credentials_file"] = str(folder / "key")
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    return folder / "prometheus.yaml"


def work(fleet):
    for replica in fleet.replicas:
        replica.events("/v1/completions", prompt="ab" * 50, max_tokens=60, temperature=0, logit_bias={"a": 100})
        replica.post("/v1/systemone", state="Hello", questions={"q": {"type": "noul", "instructions": "A greeting?"}})


@pytest.fixture(scope="module")
def router(tiny_model_path):
    flags = ("--models-dir", tiny_model_path.parent, "-t", 1, "--metrics")
    with Server(*flags, environment=no_downloads(tiny_model_path.parent)) as running:
        running.complete("Hello", model="tiny")
        yield running


@pytest.fixture(scope="module")
def prometheus(fleet, router, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    finder = [sys.executable, ROOT / "scripts" / "prometheus.py"]
    program = subprocess.run(finder, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    command = [
        program,
        f"--config.file={configuration(fleet, router, folder)}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    command.append(f"--storage.tsdb.path={folder / 'data'}")
    with Program(command, port, "/-/ready", folder / "log") as running:
        work(fleet)
        eventually(lambda: running.ready() and evaluate(running, "sum(up)") == [4])
        work(fleet)  # a rate needs a rise between two scrapes
        eventually(lambda: evaluate(running, "sum(slotwise_decisions_total)") == [4])
        yield running


@pytest.mark.parametrize("query", (PANELS | ALERTS).values(), ids=list(PANELS | ALERTS))
def test_a_query_names_only_series_and_labels_that_exist(prometheus, query):
    selectors, labels = SELECTOR.findall(query), set()
    assert selectors
    for name, matchers in selectors:
        series = ask(prometheus, "series", **{"match[]": name})
        assert series, f"nothing exports {name}"
        assert set(re.findall(r'(\w+)[=!~]+"', matchers)) <= set().union(*series)
        labels |= set().union(*series)
    assert {label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")} <= labels


@pytest.mark.parametrize("query", PANELS.values(), ids=list(PANELS))
def test_a_panel_has_something_to_draw(prometheus, query):
    assert any(map(math.isfinite, evaluate(prometheus, query)))


def test_the_dashboard_lists_the_replicas_and_the_models(prometheus, fleet, router):
    def listed(variable):
        name, label = re.fullmatch(r"label_values\((.*), (.*)\)", variable["query"]).groups()
        return set(ask(prometheus, f"label/{label}/values", **{"match[]": name}))

    _, replicas, models = DASHBOARD["templating"]["list"]
    assert listed(replicas) == {f"127.0.0.1:{server.port}" for server in (*fleet.replicas, router)}
    assert listed(models) == {"tiny"}


def test_alerts_are_quiet_until_a_replica_dies(prometheus, fleet):
    def rules():
        return ask(prometheus, "rules")["groups"][0]["rules"]

    eventually(lambda: all(rule["health"] != "unknown" for rule in rules()))
    assert {rule["name"]: (rule["health"], rule["state"]) for rule in rules()} == dict.fromkeys(
        ALERTS, ("ok", "inactive")
    )
    fleet.replicas[1].kill()
    [alert] = eventually(lambda: ask(prometheus, "alerts")["alerts"])
    assert alert["labels"]["alertname"] == "SlotwiseDown"
    assert alert["annotations"]["summary"] == f"127.0.0.1:{fleet.replicas[1].port} cannot be scraped"
