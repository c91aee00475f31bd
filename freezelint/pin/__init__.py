"""`freezelint pin`: saves model configs in the project. `project/pins.py` holds the format."""
