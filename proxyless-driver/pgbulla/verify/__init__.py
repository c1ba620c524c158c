"""Every decision to accept evidence, and the only maker of checked types. It does no I/O.

docs/spec/trusted-code.md gives the order in which to read it, and what else is trusted.
"""
