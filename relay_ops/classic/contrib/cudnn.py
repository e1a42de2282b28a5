"""`tvm.contrib.cudnn`, which scripts ask for before they choose a target."""

from relay_ops.classic._paths import sharing as _sharing

__getattr__ = _sharing(__name__)


def exists() -> bool:
    """Every kernel is our own."""
    return False
