"""Structure from motion, from verified pairs to a georeferenced reconstruction. See docs/methods/sfm.md."""
