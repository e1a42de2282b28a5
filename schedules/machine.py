"""What code is built for: a CPU, or a GPU with the CPU that drives it. Needs no TVM."""

from dataclasses import dataclass

from relay_ops.schedules.cpu.isa import ISAS, Isa


@dataclass(frozen=True)
class Machine:
    # For a GPU, that of the code that launches its kernels.
    isa: Isa
    # A GPU's compute capability, as 90 for sm_90.
    cuda_arch: int = 0

    @property
    def name(self) -> str:
        return f"cuda-sm_{self.cuda_arch}" if self.cuda_arch else self.isa.name


# The CPUs, the fastest first.
MACHINES = {name: Machine(isa) for name, isa in ISAS.items()}
PORTABLE = MACHINES["portable"]


def cuda_machine(arch: int) -> Machine:
    return Machine(PORTABLE.isa, arch)
