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
CACHE_BYTES: int
HEADERS_DIGEST: str
cpu_handler: Any
generated_cpu_handler: Any
cuda_handlers: dict[str, Any]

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
        *,
        relu: bool = False,
        narrow_vectors: bool = False,
        saves: bool = False,
        history: tuple[bool, bool] = ...,
        zoneout: tuple[float, float] = ...,
        control_width: int = 0,
    ) -> None: ...

class CudaChoice:
    fields: dict[str, Any]
    source: str
    def __init__(self, problem: Problem, limits: str, /) -> None: ...
    def cubin(self) -> bytes: ...

def find_cell(name: str, /) -> CellInfo: ...
def instruction_sets() -> list[str]: ...
def cpu_workspace_bytes(problem: Problem, /) -> int: ...
def explain_cpu(problem: Problem, instruction_set: str, /) -> str: ...
def cuda_workspace_bytes(problem: Problem, /) -> int: ...
def estimate_cuda(choices: list[CudaChoice], coefficients: list[float], /) -> list[float]: ...
def set_nvrtc_files(files: list[str], /) -> None: ...
def nvrtc_info() -> tuple[int, int, str]: ...
def cache_info() -> tuple[str, int, int]: ...
def cache_read(key: str, /) -> bytes | None: ...
def cache_write(key: str, value: bytes, /) -> None: ...
def headers() -> dict[str, str]: ...
def load_cpu_step(name: str, file: str, /) -> None: ...
def cpu_step_workspace_bytes(name: str, groups: int, batch: int, /) -> int: ...
def register_cuda_step(
    name: str, source: str, dtype: DType, exact: bool, hidden: int, planes: dict[str, int], /
) -> None: ...
def cuda_step_problem(name: str, groups: int, batch: int, steps: int, /) -> Problem: ...
def cuda_family(problem: Problem, device: int, limits: str, /) -> str: ...
def driver_version() -> int: ...
def uses_mps() -> bool: ...
def check_cuda(device: int, /) -> None: ...
def explain_cuda(problem: Problem, device: int, limits: str, /) -> str: ...
def compile_cuda(problem: Problem, device: int, limits: str, /) -> None: ...
