"""How work is run and reached: settings, Ray, the Python API and the command line."""
