"""Forks while another thread is in the middle of something."""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def paused_in(name, function, *args):
    """Gives the future of a call, whose thread rests where it first enters a function so named."""
    reached = threading.Event()

    def pause(frame, event, _):
        if event == "call" and frame.f_code.co_name == name and not reached.is_set():
            reached.set()
            time.sleep(0.2)

    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(pause,)) as pool:
        pending = pool.submit(function, *args)
        assert reached.wait(20)
        yield pending


def holds_in_a_child(condition):
    """False too if the child hangs."""
    if not (child := os.fork()):
        try:
            signal.alarm(20)
            os._exit(0 if condition() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0
