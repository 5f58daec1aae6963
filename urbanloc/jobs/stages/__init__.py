"""One module for each stage, and the loaders that they share. A stage loads its inputs and calls `vision`."""
