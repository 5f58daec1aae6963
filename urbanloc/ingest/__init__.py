"""A reader for each kind of source, which `run.READERS` names and `sources` calls.

They find files with `listing`, `stored` and `files`, parse them with `formats`, and place them with `georeference`.
Readers of images also share `images`, and those of rasters and point clouds share `rasters`.
"""
