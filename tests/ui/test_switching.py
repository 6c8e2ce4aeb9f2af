"""The Models view and the picker, behind a router with a key."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server, no_downloads
from tests.tiny_models import write_llama
from tests.tiny_vision import write_qwen2vl
from tests.ui.visitor import PHONE

LONG_NAME = "second-model-with-a-name-that-is-far-too-long-for-a-phone-Q4_K_M"
COVERED = """() => [...document.querySelectorAll(".top :is(a, button, select)")].filter((each) => {
  const { left, right, top, height } = each.getBoundingClientRect();
  return [left + 2, right - 2].some((x) => !each.contains(document.elementFromPoint(x, top + height / 2)));
}).map((each) => each.outerHTML)"""


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_llama(folder / "first.gguf")
    write_llama(folder / f"{LONG_NAME}.gguf", seed=1)
    (folder / "torn.gguf").write_bytes(b"GGUF")
    model, projector = write_qwen2vl(tmp_path_factory.mktemp("seer"))
    (folder / "models.ini").write_text(f"[seer]\nmodel = {model}\nmmproj = {projector}\n")
    flags = ["--models-dir", folder, "--models-preset", folder / "models.ini", "--api-key", "sesame", "-t", 1, "-n", 2]
    with Server(*flags, environment=no_downloads(folder)) as running:
        running.http.headers["authorization"] = "Bearer sesame"
        yield running


@pytest.fixture
def enter(visit, router):
    def enter(tolerating=(), **options):
        user = visit(f"{router.url}/#/models", tolerating=["401", *tolerating], **options)
        user.box("API key").fill("sesame")
        user.button("Unlock").click()
        expect(user.box("Model")).to_be_visible()
        return user

    return enter


def card(user, name):
    return user.page.get_by_role("article", name=name, exact=True)


def status(router, name):
    return router.http.get(f"/v1/models/{name}").json()["status"]


def test_a_model_is_picked_loaded_and_unloaded(enter, router):
    user = enter(tolerating=["400", "500"])
    user.box("Model").select_option(LONG_NAME)
    expect(card(user, LONG_NAME).get_by_role("button", name="In use")).to_be_visible()
    user.page.get_by_role("link", name="Slots").click()
    expect(user.page.get_by_text("This model is not loaded")).to_be_visible()
    user.page.reload()
    expect(user.box("Model")).to_have_value(LONG_NAME)
    assert status(router, LONG_NAME)["value"] == "unloaded"

    user.page.get_by_role("link", name="Models").click()
    card(user, LONG_NAME).get_by_role("button", name="Load").dblclick()
    expect(card(user, LONG_NAME)).to_contain_text(re.compile(r"[\d.]+ MiB of RAM"))
    user.page.get_by_role("link", name="Chat", exact=True).click()
    expect(user.ask("Hello")[0]).to_contain_text("tok/s")
    assert status(router, "first")["value"] == "unloaded"

    user.page.get_by_role("link", name="Models").click()
    card(user, LONG_NAME).get_by_role("button", name="Unload").click()
    expect(card(user, LONG_NAME).locator(".activity")).to_have_text("unloaded")
    expect(card(user, LONG_NAME)).not_to_contain_text("of RAM")
    card(user, "torn").get_by_role("button", name="Load").click()
    expect(card(user, "torn").get_by_role("alert")).to_contain_text("could not be loaded")
    card(user, "first").get_by_role("button", name="Use").click()
    expect(user.box("Model")).to_have_value("first")


def test_loading_reports_its_progress(enter, router):
    reports = []
    with router.http.stream("GET", "/models/sse") as listening:
        router.post("/models/load", model="seer")
        for event in (json.loads(line[6:]) for line in listening.iter_lines() if line.startswith("data: ")):
            if event["data"]["status"] != "loading":
                break
            reports += filter(None, [event["data"].get("progress")])
    steps = [(report["stages"].index(report["current"]), report["value"]) for report in reports]
    assert reports[0]["stages"] == ["text_model", "mmproj_model"] and "progress" not in status(router, "seer")
    assert steps == sorted(set(steps)) and steps[0] == (0, 0) and steps[-3:] == [(0, 1), (1, 0), (1, 1)]

    # So small a model loads between two looks, so the page is shown one of its reports again.
    listing, report = router.http.get("/v1/models").json(), reports[len(reports) // 2]
    next(item for item in listing["data"] if item["id"] == "seer")["status"] = {"value": "loading", "progress": report}
    user = enter()
    user.page.route("**/v1/models*", lambda route: route.fulfill(json=listing))
    bar = card(user, "seer").get_by_role("progressbar", name=f"Reading the weights: {report['value']:.0%}")
    expect(bar).to_have_js_property("value", report["value"] / 2)


def test_nothing_in_the_top_bar_is_covered(enter):
    user = enter(**PHONE)
    user.box("Model").select_option(LONG_NAME)
    expect(user.button("Forget the API key")).to_be_visible()
    for width in (320, 390, 530, 641, 861):
        user.page.set_viewport_size({"width": width, "height": 740})
        assert user.page.evaluate(COVERED) == [], width
        assert card(user, LONG_NAME).evaluate("(card) => card.scrollWidth <= card.clientWidth")
