"""The child's side of `torchleaf observe`. It notes facts, and leaves the verdicts to the parent.

`calls` sees each Python call into torch, and `flows` says what its result was computed from.
`passes` watches backward, and `steps` the optimizers. All write to the `ledger`, which `census`
turns into the report. `main` runs the script and `reporting` stops it, in a process that
`keeper` starts and ends.
"""
