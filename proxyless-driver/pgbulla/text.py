"""Text from outside, made safe to show: a terminal obeys control characters."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
# These break a line, or reverse the order in which the rest of it is drawn.
_LAYOUT = [0x061C, 0x200E, 0x200F, *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_IN_A_LINE = {code: ascii(chr(code))[1:-1] for code in [*_CONTROLS, *_LAYOUT]}
_IN_LINES = {code: shown for code, shown in _IN_A_LINE.items() if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """As one line."""
    return text.translate(_IN_A_LINE)


def printable_lines(text: str) -> str:
    return text.translate(_IN_LINES)


def make_printable(error: Exception) -> None:
    """For an error that may quote the server, since a traceback ends up on a terminal."""
    error.args = tuple(printable_lines(arg) if isinstance(arg, str) else arg for arg in error.args)
