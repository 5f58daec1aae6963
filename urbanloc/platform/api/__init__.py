"""The Python API: `Workspace` and `Region`."""
