"""The page fits itself to what the model can do."""

from playwright.sync_api import expect

from tests.decision_models.models import model_flags
from tests.e2e.process import Server, no_downloads
from tests.tiny_models import write_llama
from tests.tiny_vision import encoded, noise, write_qwen2vl

PASTE = """(box, bytes) => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File([Uint8Array.from(bytes)], "shot.png", { type: "image/png" }));
  box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, cancelable: true }));
}"""


def test_a_pasted_image_reaches_a_model_that_sees(visit, tmp_path):
    model, projector = write_qwen2vl(tmp_path)
    with Server("-m", model, "--mmproj", projector, "-t", 1, "-n", 2) as server:
        user = visit(server.url)
        user.box("Message").evaluate(PASTE, list(encoded(noise(0))))
        expect(user.button("Remove shot.png")).to_be_visible()
        reply, request = user.ask("What is it?")
        assert [part["type"] for part in request["messages"][0]["content"]] == ["image_url", "text"]
        expect(reply).to_contain_text("tok/s")
        user.page.reload()
        expect(user.page.get_by_alt_text("shot.png")).to_have_js_property("naturalWidth", noise(0).width)
        user.page.close()


def test_a_decision_model_opens_on_decide(visit, tmp_path):
    with Server(*model_flags(tmp_path, "openjev")) as server:
        user = visit(server.url)
        user.button("Decide").click()
        expect(user.page.locator(".answer")).to_have_count(3)
        user.page.get_by_role("link", name="Chat", exact=True).click()
        expect(user.page.get_by_text("This model does not chat")).to_be_visible()
        user.page.close()


def test_the_page_chats_through_a_router_and_loads_nothing_before(visit, tmp_path):
    write_llama(tmp_path / "a-vectors.gguf", {".pooling_type": 1})
    write_llama(tmp_path / "talker.gguf")
    with Server("--models-dir", tmp_path, "-t", 1, "-n", 2, "-c", 512, environment=no_downloads(tmp_path)) as server:
        user = visit(server.url)
        expect(user.page.get_by_text("talker · up to 4,096 tokens of context")).to_be_visible()
        assert "loading" not in server.log
        expect(user.ask("Hello")[0]).to_contain_text("/ 512 context")
        assert "?model=talker" in user.page.url
        user.page.close()
