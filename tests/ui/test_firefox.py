"""A short pass through every view in Firefox."""

import json

from tests.ui.firefox import firefox
from tests.ui.visitor import forcing

ENTER = "\ue007"
FORCE = """{{
  const send = fetch;
  const forced = (options) => ({{ ...options, body: JSON.stringify({{ ...JSON.parse(options.body), ...{fields} }}) }});
  window.fetch = (path, options) => send(path, path.includes("chat/completions") ? forced(options) : options);
}}"""
STACKED = """{
  const [above, below] = [...document.querySelector("mfrac").children].map((each) => each.getBoundingClientRect());
  above.bottom <= below.top;
}"""


def test_every_view_works_in_firefox(smol, tmp_path):
    with firefox(tmp_path) as tab:
        tab.open(smol.url)
        tab.find(".pill[data-state=ready]")
        tab.evaluate(FORCE.format(fields=json.dumps(forcing(r"$\frac12$"))))
        tab.click("[aria-label=Message]")
        tab.type(f"Half?{ENTER}")
        tab.find(".message.assistant", "tok/s")
        tab.reload()
        tab.find(".message.assistant mfrac")
        assert tab.evaluate(STACKED)["value"]
        tab.click(".tabs a", "Decide")
        tab.click("button.primary", "Decide")
        tab.find(".answer", "%")
        tab.click(".tabs a", "Slots")
        tab.find(".slot-table i.generated")
        tab.click(".tabs a", "Models")
        tab.find(".model", "of RAM")
        assert tab.faults == []
