"""The compiled core, and its refusals as exceptions."""

from pgbulla import toolchain
from pgbulla.errors import OperationalError

try:
    from pgbulla._core import ffi, lib
except ImportError as error:
    raise OperationalError(toolchain.advice_on_loading(error)) from error

__all__ = ["CoreError", "check", "ffi", "lib"]

if not lib.bulla_start():
    raise OperationalError("libsodium could not start")


class CoreError(Exception):
    """A status other than BULLA_OK. `index` is the item at fault, where there were several."""

    def __init__(self, status: int, index: int = 0) -> None:
        super().__init__(ffi.string(lib.bulla_status_text(status)).decode())
        self.status = ffi.string(ffi.cast("bulla_status", status)).removeprefix("BULLA_")
        self.index = index


def check(status: int, index: int = 0) -> None:
    if status:
        raise CoreError(status, index)
