"""PyTorch's layers: cuDNN on a GPU, eager or replayed as a CUDA graph, and oneDNN on a CPU."""

import numpy as np
import torch

from benchmarks.timing import Trial
from jax_haste import convert

torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True


def replayed(call):
    """Captures the call as a CUDA graph."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        results = call()

    def replay(keep_alive=call):
        graph.replay()
        return results

    return replay


def as_trial(call, implementation):
    if implementation == "onednn":
        return Trial(call, lambda results: None, None)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    if implementation == "cudnn_graph":
        call = replayed(call)
    call()
    return Trial(
        call, lambda _: torch.cuda.synchronize(), torch.cuda.max_memory_allocated() - before
    )


def prepare(case):
    """Returns a function from the case's data to a Trial."""
    where = {
        "device": "cpu" if case.implementation == "onednn" else "cuda",
        "dtype": getattr(torch, case.dtype),
    }

    def trial(data):
        layer = getattr(torch.nn, case.cell.upper())(case.shape.C, case.shape.H, **where)
        weights = convert.to_torch(case.function, data.params)
        layer.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        x, dy = (torch.from_numpy(np.array(v)).to(**where) for v in (data.x, data.dy))
        x.requires_grad_()

        def train():
            y = layer(x)[0]
            return y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], dy)

        @torch.no_grad()
        def infer():
            return (layer(x)[0],)

        layer.train(case.mode == "train")
        return as_trial(train if case.mode == "train" else infer, case.implementation)

    return trial
