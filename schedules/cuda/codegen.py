"""From a device function's TIR to CUDA source that means what LLVM makes of the same TIR on x86.

TVM's code generator prints it. Its passes are skipped, and so is its header, which takes seconds to compile:
`prelude.cuh` defines what the source names.
"""

import hashlib
import os
import struct
import threading

import tvm
import tvm_ffi
from tvm import ir, tirx

from relay_ops.dtypes import DTYPES, FLOATS, HALVES, INTEGERS
from relay_ops.schedules.loops.stages import UnsupportedCompute
from relay_ops.topi.arithmetic import FENCE, Expr, constant, convert, element_dtype

_DEVICE_KERNEL_LAUNCH = 2
_PLACEHOLDER = "device_function"
_ONLY_PRINT = "TVM_COMPILE_FORCE_FALLBACK"
_printing = threading.Lock()
_LIBM = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf exp exp10 exp2 fabs floor fma fmod hypot log "
    "log10 log1p log2 nearbyint nextafter pow round sin sinh sqrt tan tanh trunc"
)
_PRINTED = ("buffer_data", "call_extern", "call_pure_extern", "if_then_else", "isnan")
_NARROW = [name for name in INTEGERS if DTYPES[name].bits < 32]


def device_source(function: tirx.PrimFunc, threads: int, *, roomy: bool = False) -> tuple[str, str]:
    """A name, which equal functions share, and the definition for blocks of `threads`."""
    rules = [
        (ir.Call, _call),
        ((tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.LShift, tirx.BitwiseNot), _arithmetic),
        ((tirx.FloorDiv, tirx.FloorMod, tirx.Mod), _division),
        (tirx.Cast, _cast),
        ((tirx.FloatImm, tirx.IntImm), _number),
    ]
    attributes = {"global_symbol": _PLACEHOLDER, "calling_conv": _DEVICE_KERNEL_LAUNCH, "tirx.noalias": True}
    module = tvm.IRModule({_PLACEHOLDER: tvm_ffi.structural_map(function, rules).with_attrs(attributes)})
    printed = _printed(module)
    bounds = f"{threads}, 1" if roomy else threads
    definition = f'extern "C" __global__ void __launch_bounds__({bounds}) {printed[printed.rindex(_PLACEHOLDER) :]}'
    name = f"k{hashlib.sha256(definition.encode()).hexdigest()[:24]}"
    return name, definition.replace(_PLACEHOLDER, name)


def _printed(module: tvm.IRModule) -> str:
    """Where there is a driver, TVM would compile the source at once, with fast math. Only a variable stops that."""
    build, target = tvm.get_global_func("target.build.cuda"), tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with _printing:
        os.putenv(_ONLY_PRINT, "1")  # `os.environ`, which other threads may be reading, keeps the user's value.
        try:
            return build(module, target).inspect_source()
        finally:
            if _ONLY_PRINT in os.environ:
                os.putenv(_ONLY_PRINT, os.environ[_ONLY_PRINT])
            else:
                os.unsetenv(_ONLY_PRINT)


def _named(dtype: str, name: str, *arguments: Expr) -> Expr:
    return tirx.call_pure_extern(dtype, name, *arguments)


def _is_named(node: Expr, name: str) -> bool:
    return isinstance(node, ir.Call) and node.op.name == "tirx.call_pure_extern" and node.args[0].value == name


def _math(name: str, dtype: str, arguments: list[Expr]) -> Expr:
    if dtype in HALVES:
        return convert(_math(name, "float32", [convert(argument, "float32") for argument in arguments]), dtype)
    return _named(dtype, name + "f" * (dtype == "float32"), *arguments)


def _call(node: ir.Call) -> Expr:
    name, arguments = node.op.name.rpartition(".")[2], list(node.args)
    if _is_named(node, FENCE):
        return _unfused(arguments[1])
    if name in _PRINTED:
        return node
    dtype = element_dtype(node)
    if name in _LIBM.split():
        return _math("nearbyint" if name == "round" else name, dtype, arguments)
    if name in ("rsqrt", "sigmoid"):
        one, [x] = constant(1, dtype), arguments
        return one / (_math("sqrt", dtype, [x]) if name == "rsqrt" else one + _math("exp", dtype, [-x]))
    if name == "reinterpret":
        return _named(dtype, f"reinterpret<{dtype}_t>", *arguments)
    if name in ("clz", "popcount"):
        return _named(dtype, f"bits_{name}", *arguments)
    if name == "likely":
        return arguments[0]
    raise UnsupportedCompute(f"its compute calls {node.op.name}, which CUDA code cannot")


def _unfused(value: Expr) -> Expr:
    dtype = element_dtype(value)
    if dtype in HALVES:  # Each operation on halves is rounded as it is.
        return value
    factors = (value.a, value.b) if isinstance(value, tirx.Mul) else (value, constant(1, dtype))
    return _named(dtype, "__fmul_rn" if dtype == "float32" else "__dmul_rn", *factors)


def _arithmetic(node: Expr) -> Expr:
    """C would carry on in `int`."""
    dtype = element_dtype(node)
    if dtype == "bool" and isinstance(node, tirx.BitwiseNot):
        return tirx.Not(node.a)
    return _named(dtype, f"{dtype}_t", node) if dtype in _NARROW else node


def _division(node: Expr) -> Expr:
    dtype = element_dtype(node)
    if isinstance(node, tirx.Mod):
        return _math("fmod", dtype, [node.a, node.b]) if dtype in FLOATS else _arithmetic(node)
    if dtype in FLOATS:
        quotient = _math("floor", dtype, [node.a / node.b])
        return quotient if isinstance(node, tirx.FloorDiv) else node.a - quotient * node.b
    name = "floor_divide" if isinstance(node, tirx.FloorDiv) else "floor_modulo"
    return _named(dtype, f"{name}<{dtype}_t>", node.a, node.b)


def _cast(node: tirx.Cast) -> Expr:
    """TVM cannot name the type in which sums and products of 64 bits wrap."""
    return _named("int128", "int128_t", node.value) if element_dtype(node) == "int128" else node


def _number(node: Expr) -> Expr:
    dtype = element_dtype(node)
    if dtype == "float64":  # which TVM would print to 15 digits
        [bits] = struct.unpack("q", struct.pack("d", node.value))
        return _named(dtype, "reinterpret<float64_t>", constant(bits, "int64"))
    return _named(dtype, "int128_t", constant(node.value, "int64")) if dtype == "int128" else node
