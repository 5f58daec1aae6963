"""The work: requests, the queue, the build and its stages, localization, reviews and exports."""
