"""Finds sites by the values that arrive at them, where the scanner cannot follow a name through the source.

`shapes` lists every expression at which two strings can meet, and `listings` knows the names that models have handed
out. `meetings` and `lookups` record a site once one operand proves to come from a model and the other to be written.
`loops` counts what a loop selects, whatever its test looks like, and `indexes` follows its tests on a layer's number.
`collected` knows from which modules a loop has taken the targets of adapters.
"""
