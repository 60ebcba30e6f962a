"""A wall clock that can be set while it is in use, by a server and all that it starts."""

import struct
import subprocess
from pathlib import Path


class WallClock:
    def __init__(self, folder):
        library, self._file = folder / "clock_shift.so", folder / "clock_shift"
        source = Path(__file__).with_name("clock_shift.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        self._file.write_bytes(bytes(8))
        self.variables = {"LD_PRELOAD": str(library), "CLOCK_SHIFT": str(self._file)}

    def set_off_by(self, seconds):
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", seconds))
