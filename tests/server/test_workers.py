"""An idle team of the engine's workers slows every later step, so only the engine thread may keep one."""

import threading
import time

import psutil

from slotwise.server.conversation import IMAGE_MARK, Image, Message
from tests.server.in_process import greedy, loaded
from tests.tiny_vision import noise, write_qwen2vl

THREADS = 3


def native_threads():
    python = {thread.native_id for thread in threading.enumerate()}
    return {thread.id for thread in psutil.Process().threads()} - python


def test_the_warm_up_and_an_image_leave_no_workers_behind(tmp_path):
    model, projector = write_qwen2vl(tmp_path)
    picture = noise(1)
    message = Message("user", f"{IMAGE_MARK}What is it?", images=(Image(*picture.size, picture.tobytes()),))
    before = native_threads()
    with loaded("-m", model, "--mmproj", projector, "-t", THREADS, "-c", 256, "--chat-template", "chatml") as assistant:
        assert len(assistant.reply([message], greedy(2)).samples) == 2
        deadline = time.monotonic() + 10
        while len(native_threads() - before) >= THREADS and time.monotonic() < deadline:
            time.sleep(0.05)  # workers end a moment after their thread
        assert len(native_threads() - before) < THREADS
