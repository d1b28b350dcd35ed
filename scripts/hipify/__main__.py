"""Rewrites cli/hipify/derived.map. It needs clang and the libclang package: python3 -m scripts.hipify --help"""

import argparse
from pathlib import Path

from . import headers
from .twins import VENDOR_NAME, Matcher

TABLES = Path(__file__).parents[2] / "cli/hipify"
CUDA_HEADERS = ["cuda_runtime.h", "cuda_profiler_api.h", "cuda.h", "nvrtc.h", "cublas_v2.h", "cudnn.h"]
CUDA_HEADERS += ["math_constants.h"]
HIP_HEADERS = ["hip/hip_runtime.h", "hip/hip_complex.h", "hip/hiprtc.h", "hipblas/hipblas.h", "miopen/miopen.h"]
HIP_HEADERS += ["hip/hip_math_constants.h"]
HIP_OPTIONS = ["-D__HIP_PLATFORM_AMD__", "-DHIPBLAS_V2", "-DHIPBLAS_USE_HIP_HALF"]


def read_exceptions() -> dict[str, str | None]:
    rules = (line.partition("#")[0].split() for line in (TABLES / "exceptions.map").read_text().splitlines())
    return {rule[0]: None if rule[1] == "-" else rule[1] for rule in rules if rule}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", default="/usr/local/cuda/include", help="has CUDA 13's, cuBLAS's and cuDNN's headers")
    parser.add_argument("--older-cuda", required=True, help="has CUDA 12's runtime and driver headers")
    parser.add_argument("--rocm", default="/opt/rocm/include", help="has HIP's, hipBLAS's and MIOpen's")
    parser.add_argument("--explain", action="store_true", help="list the names whose namesake is no twin")
    options = parser.parse_args()
    cuda = headers.read(CUDA_HEADERS, [f"-I{options.cuda}"])
    cuda.take_functions(headers.read(["cuda_runtime.h", "cuda.h"], [f"-I{options.older_cuda}"]))
    hip = headers.read(HIP_HEADERS, [f"-I{options.rocm}", *HIP_OPTIONS])
    exceptions = read_exceptions()
    known = hip.names()
    if unknown := [new for new in exceptions.values() if new and new[0] not in "<_" and new not in known]:
        raise SystemExit(f"exceptions.map names what ROCm's headers lack: {unknown}")

    matcher = Matcher(cuda, hip, exceptions)
    for old, new in exceptions.items():
        if new and old in cuda.functions and not matcher.functions_agree(old, new):
            raise SystemExit(f"exceptions.map: {old} and {new} take different arguments")
    lines = ["# Written by `python3 -m scripts.hipify` from the vendors' headers. Correct it in exceptions.map."]
    for name in sorted(filter(VENDOR_NAME.fullmatch, cuda.names() - set(exceptions))):
        twin = matcher.twin(name)
        lines.append(f"{name} {twin or '-'}")
        if options.explain and not twin and (namesakes := list(matcher.candidates(name))):
            print(name, "differs from", *namesakes)
    (TABLES / "derived.map").write_text("\n".join(lines) + "\n")
    print(f"{len(lines) - 1} names, of which {sum(line.endswith(' -') for line in lines)} have no twin")


if __name__ == "__main__":
    main()
