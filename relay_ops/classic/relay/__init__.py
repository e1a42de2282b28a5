"""`tvm.relay`: every public name of `relay_ops`, and Relay's paths to them."""

from relay_ops.classic._paths import sharing as _sharing

__getattr__ = _sharing(__name__)
