"""One of test_sharding.py's two processes: PORT RANK OUTPUT."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def main(port, rank, output):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    from support import draw  # needs a back end, which must not start sooner

    import jax_haste

    params, x, _ = draw(jax_haste.lstm, N=8, dtype="float64")
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))
    x = jax.make_array_from_callback(
        x.shape, NamedSharding(mesh, PartitionSpec("data")), x.__getitem__
    )
    gradient = jax.jit(jax.grad(lambda params, x: jax_haste.lstm(params, x)[1].sum()))
    assert "all-gather" not in gradient.lower(params, x).compile().as_text()
    np.savez(output, **gradient(params, x))


if __name__ == "__main__":
    main(*sys.argv[1:])
