"""The examples of docs/python.md, each run as a program of its own."""

import re
import subprocess
import sys

import httpx
import openai
import pytest

from tests.conftest import ROOT
from tests.e2e.process import ENVIRONMENT, eventually, free_port, user

EXAMPLES = {
    section.partition("\n")[0]: found[1]
    for section in (ROOT / "docs" / "python.md").read_text().split("\n## ")
    if (found := re.search(r"```python\n(.*?)```", section, re.DOTALL))
}
PRINTED = {
    "Chat": r"Paris.*\n.*(sea|salt)",
    "Async": r"Rome.*\n.*Tokyo",
    "Embeddings": "closer: kitten",
    "Reranking": "^About 3.7 million",
    "Decisions": r"^cooking {'football': 0\.",
}


@pytest.mark.parametrize("title", sorted(EXAMPLES.keys() - {"Inside a FastAPI program"}))
def test_example(title):
    result = subprocess.run([sys.executable, "-c", EXAMPLES[title]], capture_output=True, text=True, env=ENVIRONMENT)
    assert (result.returncode, "Warning" in result.stderr) == (0, False), result.stderr
    assert re.search(PRINTED[title], result.stdout, re.DOTALL), result.stdout


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(EXAMPLES["Inside a FastAPI program"])
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, "-m", "uvicorn", "program:app", "--port", str(port), "--no-access-log"]
    with log.open("w") as errors, subprocess.Popen(command, cwd=tmp_path, stderr=errors, env=ENVIRONMENT) as process:
        try:
            eventually(lambda: "Uvicorn running" in log.read_text() or process.poll() is not None)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
    assert "shutdown complete" in log.read_text() and "Traceback" not in log.read_text(), log.read_text()


def test_the_mounted_app_serves_beside_the_programs_own_routes(program):
    client = openai.OpenAI(base_url=f"{program}/llm/v1", api_key="unused", max_retries=0)
    with client, httpx.Client(base_url=program, timeout=120) as http:
        ask = {"model": "any", "messages": user("What is the capital of France?"), "temperature": 0, "stream": True}
        chunks = client.chat.completions.create(max_tokens=12, **ask)
        assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert http.get("/greeting").json()
        assert "<title>" in http.get("/llm/").text
        assert http.post("/llm/v1/messages", json={}).json()["type"] == "error"

        with http.stream("POST", "/llm/v1/chat/completions", json=ask | {"ignore_eos": True}) as response:
            next(response.iter_raw())
        eventually(lambda: not any(slot["is_processing"] for slot in http.get("/llm/slots").json()))
