import json
import re

import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server, eventually, no_downloads
from tests.tiny_models import write_llama
from tests.ui.visitor import COMPLETIONS, endless, said

THOUGHT_ENDS = ("</think>", "<tool_call>")
MARKDOWN = "# Hi\n\n| a | b |\n|---|---|\n| 1 | 2 |\n\n```python\ndef f():\n    return 1\n```\n"
HOSTILE = """<script>document.title = "x"</script> <img src="http://127.0.0.1:1/a" onerror="document.title = 'x'">

![leak](http://127.0.0.1:1/b) [click](javascript:document.title='x') <iframe src="/"></iframe>

```"><img src=x>
</code></pre><style>* { display: none }</style>
```
"""


def test_a_reply_streams_shows_its_figures_and_outlives_a_reload(visit, smol):
    user = visit(smol.url)
    expect(user.box("Message")).to_be_focused()
    user.page.keyboard.type("What is the capital of France?\n")
    expect(user.replies).to_contain_text("Paris")
    expect(user.button("Regenerate")).to_be_visible()
    reply, request = user.ask("And of Italy?")
    assert [message["role"] for message in request["messages"]] == ["user", "assistant", "user"]
    speed, wait, cached, context = reply.locator(".stats b").all_inner_texts()
    assert float(speed) > 0 and wait.endswith("s") and int(cached) > 30 and context.endswith("/ 4,096")
    user.page.reload()
    expect(user.replies).to_have_count(2)
    expect(user.replies.first).to_contain_text("Paris")


def test_markdown_is_shown_as_it_streams_and_code_can_be_copied(visit, smol):
    user = visit(smol.url)
    user.change_requests(**endless(MARKDOWN + "\n"))
    user.send("Go")
    expect(user.page.locator("[aria-busy] td")).to_have_text(["1", "2"])
    expect(user.page.locator("[aria-busy] .keyword")).to_have_text(["def", "return"])
    user.button("Stop").click()
    expect(user.replies).to_contain_text("Stopped")
    eventually(lambda: not any(slot["is_processing"] for slot in smol.http.get("/slots").json()), 20)
    user.button("Copy code").click()
    assert user.clipboard == "def f():\n    return 1"


def test_hostile_text_stays_text(visit, smol):
    user = visit(smol.url)
    user.open_chat(
        HOSTILE, HOSTILE, reasoning=HOSTILE, calls=[{"id": "1", "name": "<img src=x>", "arguments": HOSTILE}]
    )
    expect(user.replies.get_by_role("link")).to_have_text(["http://127.0.0.1:1/a", "[image: leak]"])
    expect(user.replies).to_contain_text('<script>document.title = "x"</script>')
    expect(user.page.locator(".messages").locator("img, script, style, iframe, [onerror]")).to_have_count(0)
    assert user.page.title() == "Chat · slotwise"


def test_edit_regenerate_and_continue_make_branches(visit, smol):
    user = visit(smol.url)
    user.force("one")
    user.ask("First")
    user.force("two")
    reply, request = user.reply_to(user.button("Regenerate").click)
    assert said(request) == ["First"]
    user.force(" more")
    reply, request = user.reply_to(user.button("Continue").click)
    assert said(request) == ["First", "two"]
    expect(reply.locator(".body")).to_have_text("two more")
    expect(reply.locator(".branches")).to_have_text("3 / 3")

    user.button("Edit").first.click()
    user.box("Edited message").fill("Second")
    assert said(user.reply_to(user.button("Save and send").click)[1]) == ["Second"]
    for _ in range(3):
        user.button("Previous version").last.click()
    expect(user.page.locator(".message .body")).to_have_text(["First", "one"])
    user.page.reload()
    expect(user.page.locator(".message .body")).to_have_text(["First", "one"])


def test_settings_presets_schemas_and_probabilities(visit, smol):
    user = visit(smol.url)
    user.button("Settings").click()
    expect(user.box("Temperature")).to_have_attribute("placeholder", "0")
    user.page.get_by_label("JSON schema").fill("{")
    user.send("Hello")
    expect(user.toast).to_contain_text("not valid JSON")
    expect(user.box("Message")).to_have_value("Hello")

    user.page.get_by_label("JSON schema").fill(json.dumps({"const": {"ok": "é🦩"}}))
    user.page.get_by_label("System prompt").fill("Be brief.")
    user.box("Token limit").fill("60")
    user.box("Record token probabilities").check()
    user.box("Preset name").fill("Strict")
    user.button("Save preset").click()
    user.button("Reset to the server's defaults").click()
    expect(user.box("Token limit")).to_have_value("")
    user.box("Preset").select_option("Strict")

    reply, request = user.ask("Hello")
    assert said(request) == ["Be brief.", "Hello"] and request["max_tokens"] == 60 and "temperature" not in request
    assert json.loads(reply.locator("pre").inner_text()) == {"ok": "é🦩"}
    user.button("Colour by probability").click()
    assert json.loads(reply.locator(".tokens").inner_text()) == {"ok": "é🦩"}
    reply.locator(".tokens").press("ArrowRight")
    expect(reply.locator(".guesses")).to_contain_text("%")


def test_reasoning_and_tool_calls_fold_and_a_result_can_be_given(visit, smol):
    """The test model does neither, so this one stream is written here."""
    deltas = [
        {"reasoning_content": "Hmm, "},
        {"reasoning_content": "a tool."},
        {"tool_calls": [{"index": 0, "id": "c1", "function": {"name": "ring", "arguments": '{"times"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ": 2}"}}]},
    ]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
    stream = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"
    user = visit(smol.url)
    user.page.route("**/chat/completions", lambda route: route.fulfill(body=stream), times=1)
    reply, _ = user.ask("Ring twice")
    for summary, inside in (("Reasoning", "Hmm, a tool."), ("Calls ring", '{"times": 2}')):
        expect(reply.get_by_text(inside)).to_be_hidden()
        reply.get_by_text(summary).click()
        expect(reply.get_by_text(inside)).to_be_visible()
    reply, request = user.ask("rang")
    assert request["messages"][-1] == {"role": "tool", "content": "rang", "tool_call_id": "c1"}
    assert request["messages"][-2]["tool_calls"][0]["function"] == {"name": "ring", "arguments": '{"times": 2}'}
    expect(reply).to_contain_text("tok/s")

    user.page.reload()
    result = user.page.get_by_role("article", name="Tool result")
    result.get_by_label("Edit").press("Enter")
    user.box("Edited message").fill("silence")
    _, request = user.reply_to(user.button("Save and send").click)
    assert request["messages"][-1] == {"role": "tool", "content": "silence", "tool_call_id": "c1"}
    expect(result.locator(".branches")).to_have_text("2 / 2")


def test_text_files_attach_and_other_files_say_why_not(visit, smol):
    user = visit(smol.url)
    user.choose_file("Attach files", "cat.png", b"\x89PNG", "image/png")
    expect(user.toast).to_contain_text("cannot see images")
    user.choose_file("Attach files", "a.bin", b"\0\1")
    expect(user.toast).to_contain_text("not a text file")
    dropped = user.page.evaluate_handle("{ const d = new DataTransfer(); d.items.add(new File(['café'], 'n.txt')); d }")
    user.page.locator(".conversation").dispatch_event("drop", {"dataTransfer": dropped})
    expect(user.button("Remove n.txt")).to_be_visible()
    assert said(user.ask("Read it")[1]) == ["File: n.txt\n\ncafé\n\nRead it"]


def test_refused_attachments_are_explained_and_removed_by_edit(visit, smol):
    user = visit(smol.url, tolerating=["400", "500", "501"])
    files = [{"name": "cat.png", "image": "data:image/png;base64,AAAA"}, {"name": "long.txt", "text": "word " * 5000}]
    user.open_chat("Hi", attachments=files)
    reply, _ = user.ask("Well?")
    for name, fault in (("cat.png", "This model cannot see pictures"), ("long.txt", "the model has room for 4,096")):
        expect(reply.get_by_role("alert")).to_contain_text(fault)
        user.button("Edit").first.click()
        user.button(f"Remove {name}").click()
        reply, request = user.reply_to(user.button("Save and send").click)
    assert said(request) == ["Hi"]
    expect(reply).to_contain_text("tok/s")


def test_faults_in_the_settings_are_named_as_the_page_names_them(visit, smol):
    user = visit(smol.url, tolerating=["400"])
    user.button("Settings").click()
    user.box("Seed").fill("1.5")
    user.send("Hi")
    expect(user.box("Seed")).to_be_focused()
    expect(user.page.locator(".settings .problem")).to_contain_text("Seed: this should be a whole number")
    user.box("Seed").fill("")
    for label, value, fault in (
        ("Repeat penalty", "0", "Repeat penalty must be between"),
        ("JSON schema", '{"type": "objekt"}', "The JSON schema in Settings cannot be used"),
        ("Tools", "[7]", "The tools in Settings cannot be used"),
    ):
        user.box(label).fill(value)
        expect(user.ask("Hi")[0].get_by_role("alert")).to_contain_text(fault)
        user.box(label).fill("")


def test_continue_completes_json_under_a_schema(visit, smol):
    user = visit(smol.url)
    user.open_chat("Describe Rome", '{"city":"Rome","size":"b', finish="length")
    user.button("Settings").click()
    properties = {"city": {"type": "string"}, "size": {"enum": ["big", "small"]}}
    schema = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    user.box("JSON schema").fill(json.dumps(schema))
    reply, _ = user.reply_to(user.button("Continue").click)
    assert json.loads(reply.locator("pre").inner_text()) == {"city": "Rome", "size": "big"}
    expect(user.button("Continue")).to_have_count(0)


@pytest.mark.parametrize("left", [{}, {"calls": [{"id": "c1", "name": "ring", "arguments": '{"ti'}]}])
def test_turns_alternate_after_a_reply_that_was_stopped_before_any_text(visit, smol, left):
    user = visit(smol.url)
    user.open_chat("Hi", "", finish="stopped", **left)
    reply, request = user.ask("Hello?")
    assert request["messages"] == [{"role": "user", "content": "Hi\n\nHello?"}]
    expect(reply).to_contain_text("tok/s")


def test_keys_work_wherever_the_focus_is_and_a_double_click_sends_once(visit, smol):
    user = visit(smol.url)
    user.change_requests(**endless("Well"))
    user.box("Message").fill("Go")
    user.double_click("Send")
    expect(user.page.locator("[aria-busy]")).to_contain_text("Well")
    user.heading.click()
    user.page.keyboard.press("Escape")
    expect(user.replies).to_contain_text("Stopped")

    user.force("ok")
    user.box("Message").fill("Again")
    user.heading.click()
    assert said(user.reply_to(lambda: user.page.keyboard.press("Control+Enter"))[1])[-1] == "Again"
    user.button("Edit").first.click()
    user.box("Edited message").fill("Changed")
    user.heading.click()
    user.page.keyboard.press("Escape")
    expect(user.box("Edited message")).to_have_count(0)
    user.button("Undo").click()
    user.heading.click()
    assert said(user.reply_to(lambda: user.page.keyboard.press("Control+Enter"))[1]) == ["Changed"]


def test_reasoning_is_cut_short_and_each_reply_keeps_its_model(visit, tmp_path, engine_source):
    for name in ("first", "second"):
        write_llama(tmp_path / f"{name}.gguf", extra_tokens=["<think>", "</think>", "<tool_call>", "</tool_call>"])
    template = engine_source / "models" / "templates" / "Qwen3.5-4B.jinja"
    flags = ["--models-dir", tmp_path, "-t", 1, "-n", 2, "--chat-template-file", template, "--context-shift"]
    with Server(*flags, environment=no_downloads(tmp_path)) as server:
        user = visit(f"{server.url}/?model=first")
        never = [[server.post("/tokenize", model="first", content=tag)["tokens"][0], False] for tag in THOUGHT_ENDS]
        user.change_requests(
            max_tokens=-1, ignore_eos=True, logit_bias=never, chat_template_kwargs={"enable_thinking": True}
        )
        user.send("Think")
        expect(user.replies).to_contain_text("Thinking…")
        user.box("Model").select_option("second")
        user.button("Answer now").click()
        expect(user.replies.locator("summary")).to_have_text("Reasoning")
        user.button("Stop").click()
        user.page.unroute(COMPLETIONS)
        reply, request = user.reply_to(user.button("Regenerate").click)
        assert request["model"] == "second"
        user.page.reload()
        expect(reply.locator("footer")).to_contain_text(re.compile("2 / 2.*second"))
        user.button("Previous version").click()
        expect(reply.locator("footer")).to_contain_text(re.compile("1 / 2.*first"))
        user.page.close()
