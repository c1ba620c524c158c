"""The trusted part: the only maker of verified values. It does no I/O of its own."""
