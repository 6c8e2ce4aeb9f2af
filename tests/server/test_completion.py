"""Tab completion, typed into each real shell on a terminal."""

import contextlib
import io
import os
import shlex
import subprocess
import sys

import pytest

from slotwise.server.cli import MODES, main

# How each starts without the user's files, and how it loads the script and a `slotwise` that records its arguments.
RECORD = 'slotwise() { echo "$@" >> typed; }'
SHELLS = {
    "bash": ("bash --norc -i", f"source ./script; {RECORD}"),
    "zsh": ("zsh -f -i", f"autoload compinit; compinit -u -D; source ./script; {RECORD}"),
    "fish": ("fish --no-config -i", "source ./script; function slotwise; echo $argv >> typed; end"),
}
# A completed word is followed by a space, which shows before the x.
COMPLETED = {
    **{f"{mode[:-1]}\tx": f"{mode} x" for mode in MODES},
    "--ctx-si\t": "--ctx-size",
    "-c 8 --no-warm\t": "-c 8 --no-warmup",
    "--pooling me\t": "--pooling mean",
    "-fa of\t": "-fa off",
    "chat -m tiny\t": "chat -m tiny model.gguf",
    "--cache-dir ti\tx": "--cache-dir tidy/x",
    "--port tiny\t": "--port tiny",
    "calibrate --label-c\t": "calibrate --label-column",
    "inspect --label-c\t": "inspect --label-c",
    "models pu\t": "models pull",
    "models remove --keep-c\t": "models remove --keep-converted",
    "run --threads-b\t": "run --threads-batch",
}


def script(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(arguments) == 0
    return output.getvalue()


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_modes_flags_and_values(shell, tmp_path):
    (tmp_path / "script").write_text(script("--completion", shell))
    (tmp_path / "tiny model.gguf").touch()
    (tmp_path / "tidy").mkdir()
    command, setup = SHELLS[shell]
    keyboard, terminal = os.openpty()
    with subprocess.Popen(
        shlex.split(command),
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TERM": "dumb"},
        preexec_fn=lambda: os.login_tty(terminal),
    ):
        os.close(terminal)
        os.write(keyboard, "\n".join([setup, *(f"slotwise {keys}" for keys in COMPLETED), "exit\n"]).encode())
        with contextlib.suppress(OSError):  # how Linux reports that the shell has gone
            while shown := os.read(keyboard, 4096):
                print(shown.decode(errors="replace"), end="")
    os.close(keyboard)
    assert (tmp_path / "typed").read_text().splitlines() == list(COMPLETED.values())


def test_llama_servers_flag_gives_the_same_script():
    assert script("--completion-bash") == script("--completion", "bash")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_causes_no_traceback(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "slotwise.server.cli", "--version"]
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
