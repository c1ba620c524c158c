"""Boards that encrypt and sign their own records: provisioning them, and being one."""

from pgbulla.device.runtime import Device, JournalFull

__all__ = ["Device", "JournalFull"]
