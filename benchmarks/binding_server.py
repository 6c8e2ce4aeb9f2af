"""llama-cpp-python's own server behind llama-server's flags, so that it can be raced. Needs its `server` extra."""

import argparse
import os
import sys

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("-m", "-t", "-c", "-np", "--host", "--port"):
        parser.add_argument(flag)
    flags = parser.parse_args()
    settings = {
        "model": flags.m,
        "n_threads": flags.t,
        "n_threads_batch": flags.t,
        "n_ctx": int(flags.c or 8192) // int(flags.np or 1),  # it has one slot, and queues the other requests
        "flash_attn": True,
        "interrupt_requests": False,
        "host": flags.host,
        "port": flags.port,
    }
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    os.execv(sys.executable, [sys.executable, "-m", "llama_cpp.server", *arguments])
