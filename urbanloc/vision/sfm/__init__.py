"""Structure from motion, from verified pairs to a georeferenced scene. docs/sfm.md gives the method."""
