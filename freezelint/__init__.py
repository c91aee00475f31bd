"""freezelint proves that the names which choose what trains match the real model."""

__version__ = "0.1.0"

__all__ = ["__version__"]
