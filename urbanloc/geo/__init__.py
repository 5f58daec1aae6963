"""Where things are: a region's coordinate frame and its tiles."""
