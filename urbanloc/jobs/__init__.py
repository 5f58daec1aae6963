"""What is computed: a module for each stage, which loads its inputs, calls `vision` and returns its outputs."""
