"""How a layer runs on the kernels: the primitive, its buffers and the matmuls around it."""
