"""Keeping the memory of a process with a thread for each client near what it uses."""

import ctypes

import pyarrow as pa

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """The C library and Arrow would each give threads their own, and keep what each has freed."""
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    pa.set_memory_pool(pa.system_memory_pool())
