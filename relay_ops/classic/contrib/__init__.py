"""`tvm.contrib`."""

from relay_ops.classic._paths import sharing as _sharing

__getattr__ = _sharing(__name__)
