"""The rehearsal itself. It runs in the project's interpreter, where freezelint need not be installed."""
