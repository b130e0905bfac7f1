"""Times jax-haste beside its peers. docs/performance.md has the commands."""
