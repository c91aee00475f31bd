"""The language server.

`checker` runs whole checks on a thread of its own, and each gives an `outcome`. A `view` carries the last outcome over
to the text as it is now, so that no answer waits for a rehearsal. `protocol` and `documents` speak to the editor.
"""
