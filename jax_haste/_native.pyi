import enum
from typing import Any

__version__: str
WIDTH_MULTIPLE: int
NARROW_CONTROL: int
MAX_NORMS: int
NORM_EPSILON: float
PADDING: int
RESET: int
KEEP_H: int
KEEP_C: int
CUDA_ARCHITECTURES: str
cpu_handler: Any
cuda_handler: Any

class DType(enum.Enum):
    bfloat16 = 0
    float16 = 1
    float32 = 2
    float64 = 3

class CellInfo:
    gates: int
    states: int
    vectors: int
    saved: int
    norms: int
    dense: bool
    splits_gradient: bool

class Problem:
    def __init__(
        self,
        cell: str,
        dtype: DType,
        backward: bool,
        exact: bool,
        groups: int,
        batch: int,
        steps: int,
        hidden: int,
        per_sequence: bool = False,
    ) -> None: ...

def find_cell(name: str, /) -> CellInfo: ...
def instruction_sets() -> list[str]: ...
def cpu_workspace_bytes(problem: Problem, /) -> int: ...
def explain_cpu(problem: Problem, instruction_set: str, /) -> str: ...
def cuda_workspace_bytes(problem: Problem, /) -> int: ...
def plan_cuda(problem: Problem, limits: str, /) -> dict[str, Any]: ...
def check_cuda(device: int, /) -> None: ...
def explain_cuda(problem: Problem, device: int, limits: str, /) -> str: ...
