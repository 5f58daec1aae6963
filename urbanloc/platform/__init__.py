"""How the work is reached and hosted: the Python API, the command line, HTTP and Ray."""
