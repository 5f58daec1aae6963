"""GPS tracks, which give positions to video frames and to photos that have none."""
