"""What training scripts import: the library and the guard."""
