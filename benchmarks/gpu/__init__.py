"""Checks each CUDA path against its result on a CPU, and times it beside the plain way: `python -m benchmarks.gpu`."""
