"""`tvm.error`: the names under which scripts catch our errors."""

from relay_ops.errors import Error, ProgramError

TVMError = InternalError = Error
DiagnosticError = OpError = OpNotImplemented = ProgramError
OpAttributeInvalid = OpAttributeRequired = OpAttributeUnImplemented = ProgramError
