"""Signals are handled between a call's kernels."""

import textwrap

from tests.runtime.serving import run

# A call of 400 products, which would take many seconds, and the same model on a tiny input.
_LONG_CALL = """
import signal
y = x = relay.var("x", shape=(relay.Any(), 512))
identity = relay.const(np.eye(512, dtype="float32"))
for _ in range(400):
    y = relay.nn.relu(relay.nn.dense(y, identity))
model = relay.compile(y, specialize=False)
large, tiny = np.ones((10_000, 512), "float32"), np.ones((1, 512), "float32")
"""


def test_a_handler_runs_during_a_call_and_its_error_stops_the_call():
    """Signals that wait for a call to end run their handler once, so a third run shows that it did not wait."""
    code = """
        handled = []

        def handler(*_):
            handled.append(model(tiny).min())
            if len(handled) == 3:
                raise KeyboardInterrupt
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            model(large)
        except KeyboardInterrupt:
            print(*handled, model(tiny).min())
    """
    assert run(_LONG_CALL + textwrap.dedent(code)) == "1.0 1.0 1.0 1.0"
