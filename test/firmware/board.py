"""Building firmware for a Cortex-M3, and running it on QEMU."""

import os
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from support import ROOT
from support.broker import wait_for

HERE = Path(__file__).parent / "qemu"
SOURCES = ROOT / "build" / "firmware-sources"
SODIUM = SOURCES / "libsodium" / "src" / "libsodium"
PORTABLE = ("client", "client/device", "client/fog", "client/terms")
FLASH_SIZE = 64 * 4096
POWER_CUT = 99
COMPILE = [
    *["arm-none-eabi-gcc", "--specs=picolibc.specs", "-mcpu=cortex-m3", "-mthumb", "-std=gnu11"],
    *["-Os", "-ffunction-sections", "-fdata-sections"],
]
OURS = [
    *["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/client/include"],
    *["-DBULLA_SODIUM_SOURCE", "-DCONFIGURED=1", "-isystem", SODIUM / "include/sodium"],
    *["-isystem", SODIUM / "include", "-isystem", SOURCES / "include"],
]
THEIRS = ["-w", f"-I{SODIUM}/include/sodium", "-include", ROOT / "client/device/sodium_config.h"]
ADDRESSES = {
    "__flash": 0,
    "__flash_size": 0x400000,
    "__ram": 0x20000000,
    "__ram_size": 0x10000,
    "stack_top": 0x20010000,
    "orders": 0x21000000,
    "board_flash": 0x21100000,
    "counter": 0x40000000,
    "alarm": 0x40001000,
    "uart": 0x40004000,
    "nvic": 0xE000E100,
}


def run(command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Toolchain:
    """Compiles the core and libsodium once, and links programs against them."""

    def __init__(self, directory):
        run([ROOT / "scripts/firmware-sources", SOURCES])
        theirs = (ROOT / "client/device/libsodium.txt").read_text().split()
        ours = [path for part in PORTABLE for path in (ROOT / part).glob("*.c")]
        jobs = [[*THEIRS, SODIUM / name] for name in theirs] + [[*OURS, path] for path in ours]
        self.objects = [directory / f"{number}.o" for number in range(len(jobs))]
        commands = [
            [*COMPILE, *job, "-c", "-o", o] for job, o in zip(jobs, self.objects, strict=True)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run, commands))

    def link(self, program, directory):
        """`directory` holds the generated header, and gets the image."""
        image = directory / f"{program}.elf"
        symbols = [f"-Wl,--defsym={name}={address}" for name, address in ADDRESSES.items()]
        sources = [HERE / f"{program}.c", HERE / "board.c", *self.objects]
        linking = ["--oslib=semihost", "--crt0=hosted", "-Wl,--gc-sections", *symbols]
        run([*COMPILE, *OURS, f"-I{directory}", *sources, *linking, "-Tpicolibc.ld", "-o", image])
        return image


def footprint(image):
    """The bytes of flash and of static RAM, and the names of all symbols."""
    lines = run(["arm-none-eabi-size", "-A", image]).splitlines()[2:]
    sections = [
        (row[0], int(row[1]), int(row[2])) for row in map(str.split, lines) if len(row) == 3
    ]
    ram = {name: size for name, size, at in sections if at >= ADDRESSES["__ram"]}
    flash = run(["arm-none-eabi-size", image]).splitlines()[1].split()
    static = sum(size for name, size in ram.items() if name not in (".stack", ".heap"))
    symbols = run(["arm-none-eabi-nm", "-j", image]).split()
    return int(flash[0]) + int(flash[1]), static, symbols


@contextmanager
def powered(image, directory, blob, records, *options, line=None, cut_at=0):
    """A running QEMU, with its UART on the descriptor `line`. `directory` keeps its flash."""
    (directory / "orders").write_bytes(struct.pack("<III", records, cut_at, len(blob)) + blob)
    if not (directory / "flash").exists():
        (directory / "flash").write_bytes(b"\xff" * FLASH_SIZE)
    command = [
        *["qemu-system-arm", "-machine", "mps2-an385", "-display", "none", "-monitor", "none"],
        *["-serial", "stdio", "-nic", "none", "-semihosting", "-kernel", image, *options],
        *["-device", f"loader,file=orders,addr={ADDRESSES['orders']},force-raw=on"],
    ]
    uart = subprocess.DEVNULL if line is None else line
    with (
        (directory / "console").open("w") as console,
        subprocess.Popen(command, cwd=directory, stdin=uart, stdout=uart, stderr=console) as qemu,
    ):
        try:
            yield qemu
        finally:
            qemu.kill()


def printed(directory):
    """The figures that the firmware has printed."""
    rows = map(str.split, (directory / "console").read_text().split("\n")[:-1])
    return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}


def until_delivered(qemu, directory):
    def done():
        assert qemu.poll() is None, (directory / "console").read_text()
        return printed(directory).get("stack")

    return wait_for(done, "the firmware to deliver all its records", 90)
