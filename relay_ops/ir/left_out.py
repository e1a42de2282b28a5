"""What Relay had and relay-ops leaves out, so that asking for it says so."""

import re

# Patterns for a whole name, or for some of the parts of a dotted one.
_FEATURES = {
    "gradients are": r"\w*(gradient|Gradient|_grad|nll_loss|collapse_sum|backward_weight)\w*|checkpoint",
    "algebraic data types and references are": (
        r"adt|prelude|Prelude|Match|Clause|Constructor\w*|Type(Data|Call|Var)|GlobalTypeVar|Ref(Create|Read|Write|Type)"
        r"|Pattern(Wildcard|Var|Constructor|Tuple)|to_cps|un_cps"
    ),
    "sparse operators are": r"\w*[sS]parse\w*|data_dep_optimization",
    "bit-serial operators are": r"bitserial\w*|bitpack",
    "the steps of TVM's own convolution schedules, in place of nn.conv2d and nn.conv3d, are": (
        r"contrib_conv\dd_(winograd|gemm)_\w+"
    ),
    "BYOC is": (
        r"AnnotateTarget|MergeCompilerRegions|PartitionGraph|compiler_(begin|end)|collage|op\.contrib"
        r"|contrib\.(cblas|cublas|cudnn|cutlass|dnnl|mkl|tensorrt)"
    ),
    "microTVM is": r"micro|\w*MemoryPools",
    "quantising a float model, rather than running a quantised one, is": r"relay\.quantize",
    "schedules written with tensor expressions, in place of relay.op.template, are": (
        r"^(topi|build|lower|script|meta_schedule)|^te\.\w+|^autotvm\.(task\.)?(template|get_config|create|register_\w+)"
        r"|op\.(strategy|register_(compute|schedule|strategy|alter_op_layout))"
        r"|^auto_scheduler\.(register_workload|create_task|ComputeDAG)"
    ),
    "importers other than those for ONNX, TFLite and PyTorch are": r"frontend\.from_\w+",
    "devices other than this CPU and NVIDIA GPUs are": (
        r"^(target\.)?(opencl|cl|vulkan|metal|rocm|hexagon|arm_cpu|mali|intel_graphics|rasp)|^contrib\.(ndk|xcode)"
    ),
    "running a module over RPC, rather than tuning there, is": r"^rpc|request_remote",
    "running one module on several devices is": r"on_device|VirtualDevice|PlanDevices",
    "TVM's tools, in place of the relay-ops command, are": r"^driver|^contrib\.(debugger|relay_viz|pipeline_\w+)",
}


def why_left_out(name: str) -> str | None:
    """For an operator, or for a path under `tvm`, that does not exist here."""
    for feature, pattern in _FEATURES.items():
        if re.search(rf"(^|\.)({pattern})(\.|$)", name):
            return f"{name} is not available: {feature} left out of relay-ops"
    return None
