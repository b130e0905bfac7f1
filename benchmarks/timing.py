"""How everything here is timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

RUN_SECONDS = 0.012
RUNS = 5


class Trial(NamedTuple):
    call: Callable[[], Any]  # returns (y,) or (y, dx, ...), and need not wait for them
    wait: Callable[[Any], Any]
    peak_bytes: int | None  # besides the inputs


def milliseconds(call, wait=jax.block_until_ready):
    """After a warm-up, the median of five runs of calls, each up to one synchronisation."""

    def run(count):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        return (time.perf_counter() - start) / count

    run(1)
    count = max(1, round(RUN_SECONDS / run(2)))
    return 1000 * statistics.median(run(count) for _ in range(RUNS))
