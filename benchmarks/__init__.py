"""Benchmarks. Run each from the repository's root, as `python -m benchmarks.NAME`."""

from zmixfw.compute.compiled import allow_compiling

allow_compiling()  # time the product as it runs once a large job has compiled its loops
