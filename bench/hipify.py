"""Times `convoy hipify` and PyTorch's hipify on a folder of CUDA sources: python3 -m bench.hipify FOLDER"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from torch.utils.hipify import hipify_python

ENDINGS = (".cu", ".cuh", ".cpp", ".h", ".hpp")


def median_seconds(translate: Callable[[Path], object], folder: Path, names: list[Path], runs: int) -> float:
    """Each run has a fresh copy of the sources."""
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            for name in names:
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(folder / name, scratch / name)
            start = time.perf_counter()
            translate(Path(scratch))
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--convoy", default="build/convoy")
    options = parser.parse_args()
    paths = [path for path in options.folder.rglob("*") if path.suffix in ENDINGS and path.is_file()]
    names = [path.relative_to(options.folder) for path in paths]
    print(f"{len(paths)} files, {sum(path.stat().st_size for path in paths) / 1e6:.1f} MB")

    def with_convoy(copy: Path) -> None:
        subprocess.run([options.convoy, "hipify", "-inplace", copy], check=True, stderr=subprocess.DEVNULL)

    def with_pytorch(copy: Path) -> None:  # Python's start and the import are not counted
        hipify_python.HIPIFY_FINAL_RESULT.clear()
        hipify_python.hipify(str(copy), output_directory=str(copy), extensions=ENDINGS, show_progress=False)

    ours, theirs = (median_seconds(each, options.folder, names, options.runs) for each in (with_convoy, with_pytorch))
    print(f"convoy {ours:.3f} s, PyTorch {theirs:.3f} s: {theirs / ours:.1f} times as fast")


if __name__ == "__main__":
    main()
