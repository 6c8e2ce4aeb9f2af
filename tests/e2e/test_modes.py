import json
import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.process import COMMAND, ENVIRONMENT, eventually, run

ROOT = Path(__file__).parents[2]
ECHO = "{% for message in messages %}{{ message.content }}|{% endfor %}"
ALWAYS_Z = ["-t", 1, "-lv", 1, "-l", f"{ord('z')}+100"]


def test_run_prints_only_the_answer(model_path):
    result = run("run", "-m", model_path, "-t", 1, "-c", 256, "-n", 8, "--temp", 0, input="What is France's capital?\n")
    assert (result.returncode, result.stderr) == (0, "")
    assert "Paris" in result.stdout and result.stdout.endswith("\n")


def test_run_joins_a_prompt_and_a_file_and_reports_an_overflow(tiny_model_path):
    result = run(
        "run", "-m", tiny_model_path, "-c", 256, "--raw", "-lv", 1, "-p", "x" * 100, "-f", "-", input="y" * 200
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(r"slotwise: request \(302 tokens\) exceeds .*\n", result.stderr)


@pytest.mark.parametrize(("flags", "cause"), [([], "there is no prompt"), (["-f", "absent"], "cannot read absent")])
def test_run_without_a_prompt(flags, cause):
    result = run("run", "-m", "unread.gguf", *flags, input="")
    assert result.returncode == 1 and cause in result.stderr


def test_run_stops_quietly_when_its_reader_leaves(tiny_model_path):
    command = [COMMAND, *map(str, ["run", "-m", tiny_model_path, "-p", "Hi", "--raw", "--context-shift", *ALWAYS_Z])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=ENVIRONMENT) as process:
        assert process.stdout.read(3) == b"zzz"
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (141, b"")


class Terminal:
    """A program whose controlling terminal is ours, so that Ctrl-C is a real one."""

    def __init__(self, *arguments):
        self.keyboard, screen = pty.openpty()
        # A test run that was started in the background would pass on its deafness to Ctrl-C.
        login = "import os, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); os.login_tty(0); "
        login += "os.execv(sys.argv[1], sys.argv[1:])"
        command = [sys.executable, "-c", login, COMMAND, *map(str, arguments)]
        self.process = subprocess.Popen(command, stdin=screen, env=ENVIRONMENT | {"TERM": "dumb"})
        self._screen, self._unread = screen, ""

    def type(self, keys, until):
        os.write(self.keyboard, keys.encode())
        eventually(lambda: until in self._read())
        shown, _, self._unread = self._unread.partition(until)
        return shown

    def _read(self):
        if select.select([self.keyboard], [], [], 0)[0]:
            self._unread += os.read(self.keyboard, 1 << 16).decode()
        assert "Traceback" not in self._unread, self._unread
        return self._unread

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self._screen)


def test_ctrl_c_stops_the_reply_and_not_the_chat(tiny_model_path):
    with Terminal("chat", "-m", tiny_model_path, "--context-shift", *ALWAYS_Z) as terminal:
        terminal.type("", until="> ")
        for _ in range(2):
            terminal.type("Hi\n", until="zzz")
            terminal.type("\x03", until="stopped")
            terminal.type("", until="> ")
        terminal.type("exit\x01/\n", until="\n")  # Ctrl-A goes to the start of the line
        assert terminal.process.wait(60) == 0


def test_chat_keeps_its_history_within_the_window(tiny_model_path):
    lines = ["a" * 100, "b" * 100, "/undo", "c" * 50 + "\\", "c" * 50, "d" * 100, "e" * 300, "/clear", "f" * 200]
    flags = ["-m", tiny_model_path, "-c", 256, "-n", 3, "--chat-template", ECHO, *ALWAYS_Z]
    result = run("chat", *flags, input="\n".join(lines))
    assert (result.returncode, result.stdout) == (0, "zzz\n" * 5)
    assert result.stderr.count("the oldest 2 messages") == 1 and result.stderr.count("exceeds") == 1


def test_inspect(tiny_model_path):
    flags = ["inspect", "-m", tiny_model_path, "-c", 1024, "-np", 2, "-dev", "none"]
    report = json.loads(run(*flags, "--json").stdout)
    assert (report["architecture"], report["window"], report["pool"]) == ("llama", 512, 1024)
    assert report["memory"]["RAM"]["cache"] == 1024 * 2 * 2 * 128 * 2  # cells, layers, K and V, width, bytes
    assert re.search(r"^cache +1\.0$", run(*flags).stdout, re.MULTILINE)


def test_the_example_is_a_mode_of_its_own(tiny_model_path):
    example = ROOT / "examples" / "translate.py"
    assert example.read_text() in (ROOT / "docs" / "modes.md").read_text()

    def translate(*flags):
        command = [sys.executable, example, *map(str, flags)]
        return subprocess.run(command, input="one\ntwo\n", capture_output=True, text=True, env=ENVIRONMENT)

    assert translate("-m", tiny_model_path, "--to", "Welsh", "-n", 2, *ALWAYS_Z).stdout == "zz\nzz\n"
    assert "--to LANGUAGE" in translate("--help").stdout


def test_load(tiny_model_path):
    code = """if True:
        import sys
        from slotwise.server.library import Delta, Options, load
        with load(*sys.argv[1:]) as model:
            print(model.reply("Hi", Options(max_tokens=2)).text)
            print(*(event.text for event in model.stream("Hi", Options(max_tokens=3)) if isinstance(event, Delta)))
    """
    command = [sys.executable, "-c", code, "-m", tiny_model_path, *map(str, ALWAYS_Z)]
    result = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, check=True)
    assert result.stdout.replace(" ", "") == "zz\nzzz\n"
