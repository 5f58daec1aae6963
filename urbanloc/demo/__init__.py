"""A generated town and its truth. See docs/demo.md."""
