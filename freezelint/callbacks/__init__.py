"""`freezelint.Guard` as a callback: `GuardCallback` in `.lightning` and in `.transformers`."""
