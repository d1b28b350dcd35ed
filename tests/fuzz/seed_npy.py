"""Writes small arrays into the folder named, for fuzz_npy.c to start from."""

import itertools
import sys
from pathlib import Path

import numpy as np

forms = itertools.product(["<f2", ">f4", "<f8", "g", "?", "i1", ">u2", "<i8"], "CF", [(1, 0), (3, 0)])
for number, (code, order, version) in enumerate(forms):
    with (Path(sys.argv[1]) / f"seed_{number}").open("wb") as file:
        file.write(bytes([number]))
        np.lib.format.write_array(file, np.arange(6).reshape(2, 1, 3).astype(code, order), version)
