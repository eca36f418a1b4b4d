"""The kernels of the sector's safety model.

An aircraft's *escape* is one action repeated up to the horizon. A *plan* is any first action, followed by an escape.
`paths` simulates plans, `search` assigns an escape to every aircraft, and `masks` derives the allowed first actions.
"""
