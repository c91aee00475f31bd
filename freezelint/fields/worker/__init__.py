"""The part that runs in the project's interpreter, where the classes can be asked."""
