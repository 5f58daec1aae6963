"""Videos, whose chosen frames become photos.

`container` decodes, `telemetry` reads the embedded track and the lens, `probe` joins the two, `clip` gives each frame
its time and place, `selection` and `frames` choose among them, and `source` stores them.
"""
