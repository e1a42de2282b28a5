"""ONNX Runtime's exceptions. Each is a `relay_ops.Error` too."""

from relay_ops.errors import Error, InputError, ProgramError


class Fail(Error):
    pass


class InvalidArgument(Error):
    pass


class InvalidGraph(Error):
    pass


class InvalidProtobuf(Error):
    pass


class NoSuchFile(Error):
    pass


class NotImplemented(Error):
    pass


class RuntimeException(Error):
    pass


class EPFail(Error):
    pass


class RefusedModel(Fail, InvalidGraph, NotImplemented, ProgramError):
    """ONNX Runtime raises any of these three, depending on which of its stages meets the fault."""


class RefusedInputs(InvalidArgument, Fail, RuntimeException, InputError):
    """ONNX Runtime raises any of these three, depending on which of its kernels meets the fault."""


class MissingInput(InvalidArgument, ValueError):
    pass
