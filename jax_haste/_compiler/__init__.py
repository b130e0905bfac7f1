"""Turns a `lax.scan` into kernels. docs/architecture.md describes the parts."""
