"""The Slots view, and what holds for every view: a phone's width, labels and contrast."""

import re

import pytest
from playwright.sync_api import expect

from tests.e2e.process import Server
from tests.e2e.process import user as asking
from tests.ui.visitor import PHONE

WIDE = "[a link](https://a.test) " + "w" * 200 + "\n\n" + "|column" * 12 + "\n" + "|-" * 12 + "\n\n```py\n"
WIDE += "def f(): return 'a', 1  # " + "long " * 40

# Each of these lists the elements that break its rule.
OVERFLOWING = """() => [...document.querySelectorAll("html, .top, .page, .scroller")]
  .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.className)"""
UNLABELLED = """() => [...document.querySelectorAll("button, a, input, select, textarea")]
  .filter((each) => !(each.ariaLabel || each.labels?.length || (each.matches("button, a") && each.textContent.trim())))
  .map((each) => each.outerHTML)"""
FAINT = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const light = (colour) => channels(colour).slice(0, 3)
    .map((c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, index) => sum + c * [0.2126, 0.7152, 0.0722][index], 0.05);
  const behind = (each, colour = getComputedStyle(each).backgroundColor) =>
    channels(colour)[3] === 0 ? behind(each.parentElement) : colour;
  return [...document.body.querySelectorAll("*")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
    .filter((each) => Math.abs(Math.log(light(getComputedStyle(each).color) / light(behind(each)))) < Math.log(4.5))
    .map((each) => each.outerHTML);
}"""


def test_slots_show_live_work_and_no_prompt(visit, smol):
    user = visit(f"{smol.url}/#/slots")
    expect(user.page.locator(".slot-table tbody tr")).to_have_count(4)
    body = {"messages": asking("a secret"), "max_tokens": 3000, "ignore_eos": True}
    with smol.send_without_reading("/v1/chat/completions", **body):
        busy = user.page.get_by_role("row").filter(has_text="writing")
        expect(busy.locator("i.generated")).to_be_visible()
        assert int(busy.locator("[data-label=pos_next]").inner_text()) > 30
        speed = user.page.get_by_role("article", name="Tokens per second").locator(".figure")
        expect(speed).to_have_text(re.compile("[1-9]"))
        assert "secret" not in user.page.content()
    expect(busy).to_have_count(0)


def test_slots_count_the_prompt_through_shifts_and_explain_a_miss(visit, tiny_model_path):
    with Server("-m", tiny_model_path, "-t", 1, "-np", 1, "-c", 256, "--context-shift") as server:
        user = visit(f"{server.url}/#/slots")
        row, prompt = user.page.locator(".slot-table tbody tr"), list(range(10, 210))
        expect(user.page.get_by_text("pos_next is the position")).to_be_visible()
        server.complete(prompt[:50], max_tokens=1)
        expect(row).to_contain_text("Cache miss: no recent request began like this one")
        prompt[40] = 9
        with server.send_without_reading("/completion", prompt=prompt, n_keep=20, n_predict=-1, ignore_eos=True):
            expect(row.locator("[data-label=Shifts]")).to_have_text(re.compile("[2-9]|1.+"))
            expect(row).to_contain_text("writing")
            assert [row.locator(f"[data-label={name}]").inner_text() for name in ("Cached", "New")] == ["40", "160"]
            expect(row.get_by_role("img")).to_have_accessible_name(re.compile(r"^2[01] cached, \d+ generated$"))
            expect(row).to_contain_text("differs from the closest earlier request after 40 tokens")
        user.page.close()


def test_the_drawer_closes_after_any_tap_on_a_link(visit, smol):
    user = visit(smol.url, **PHONE)
    user.button("Conversations").tap()
    user.open_chat("Hi", "Hello")
    for name in ("Imported", "New chat", "New chat"):  # the first and the last lead to where the page already is
        user.button("Conversations").tap()
        user.page.get_by_role("link", name=name).tap()
        expect(user.box("Search conversations")).to_be_hidden()


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_view_fits_a_phone_with_labels_and_contrast(visit, smol, theme):
    user = visit(smol.url, color_scheme=theme, **PHONE)

    def check(shown):
        expect(user.page.locator(shown).first).to_be_visible()
        assert [user.page.evaluate(rule) for rule in (OVERFLOWING, UNLABELLED, FAINT)] == [[], [], []]

    check(".starter")
    user.button("Conversations").tap()
    user.open_chat("Hi", WIDE, error="Something failed")
    expect(user.box("Search conversations")).to_be_hidden()
    check(".keyword")
    user.button("Settings").tap()
    check(".settings")
    user.page.get_by_role("link", name="Decide").tap()
    user.button("Decide").tap()
    check(".answer")
    user.page.get_by_role("link", name="Slots").tap()
    check(".stack")
    user.page.get_by_role("link", name="Models").tap()
    check(".model .stack")
    expect(user.page.get_by_role("article", name="smol")).to_contain_text("135M parameters")
    expect(user.page.locator(".picker:visible, .model button")).to_have_count(0)


def test_the_chosen_theme_is_remembered(visit, smol):
    user = visit(smol.url, color_scheme="light")
    user.button("Switch between light and dark").click()
    user.page.reload()
    expect(user.page.locator("html")).to_have_css("color-scheme", "dark")
