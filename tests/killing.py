"""Killing a process between any two of its changes to the file system."""

import itertools
import os
import signal
import sys
import warnings

_EVENTS = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree")


def killed_at_each_step(action):
    """Runs `action` in a child that is killed at its first step, then its second and so on, and yields after each."""
    for step in itertools.count():
        with warnings.catch_warnings(action="ignore"):  # The child starts no threads.
            child = os.fork()
        if not child:
            try:
                _die_at(step)
                action()
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not status:
            return
        assert status == -signal.SIGKILL
        yield


def _die_at(step):
    steps = itertools.count()
    sys.addaudithook(lambda event, _: event in _EVENTS and next(steps) == step and signal.raise_signal(signal.SIGKILL))
