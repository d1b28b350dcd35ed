"""The wheel and a git URL, each installed in a fresh environment outside the checkout. Each is a whole build."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from conftest import BUILD, ROOT
from guides import save_model

pytestmark = pytest.mark.skipif(not os.environ.get("CONVOY_TEST_PACKAGES"), reason="`make test-packages` runs these")

SCRIPT = """
import convoy, numpy as np
np.save("scores.npy", convoy.InferenceSession("model.onnx").run(None, {"image": np.load("x.npy")})[0])
"""


def output(*command, env=None, **options):
    hidden = ("PYTHONPATH", "CONVOY_NVRTC", "CUDA_HOME", "LD_LIBRARY_PATH")
    environment = {name: value for name, value in os.environ.items() if name not in hidden} | (env or {})
    return subprocess.check_output(command, text=True, env=environment, **options)


def install_and_run(folder, requirement):
    output(sys.executable, "-m", "venv", folder / "env")
    programs = folder / "env/bin"
    output(programs / "pip", "install", "--quiet", requirement, cwd=folder)
    check, x = save_model(folder), np.random.default_rng(1).standard_normal((2, 3, 224, 224), np.float32)
    np.save(folder / "x.npy", x)
    output(programs / "python", "-c", SCRIPT, cwd=folder)
    output(programs / "convoy", "run", "model.onnx", "--input", "x.npy", "--output", ".", cwd=folder)
    for name in ("scores.npy", "output_0.npy"):
        check(x, np.load(folder / name))
    return programs


def test_a_git_url(tmp_path):
    install_and_run(tmp_path, f"git+file://{ROOT}")


def test_the_wheel(tmp_path):
    output("scripts/wheel.sh", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("convoy_rt-*-cp311-abi3-manylinux*.whl")
    assert {"convoy/py.typed", "convoy/_native.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    programs = install_and_run(tmp_path, f"{wheel}[cuda]")

    [package] = tmp_path.glob("env/lib/python*/site-packages/convoy")
    needs = re.findall(r"(\S+) => (\S+)", output("ldd", package / "convoy", package / "_native.abi3.so"))
    outside = {name.partition(".so")[0] for name, path in needs if not path.startswith(str(tmp_path))}
    assert outside <= {"libc", "libm", "libpthread", "libz", "libresolv", "libstdc++", "libgcc_s"}  # on every Linux

    # The simulator's driver, without its compiler, and of a version that has no use for a CUDA 13 toolkit.
    (tmp_path / "driver").mkdir()
    shutil.copy(BUILD / "sim/libcuda.so.1", tmp_path / "driver")
    driver = {"LD_LIBRARY_PATH": str(tmp_path / "driver"), "SIM_DRIVER_VERSION": "12000"}
    script = "import convoy; convoy.Device('cuda:0'); print(open('/proc/self/maps').read())"
    assert f"{package.parent}/nvidia/cuda_nvrtc/lib/libnvrtc.so" in output(
        programs / "python", "-c", script, env=driver
    )
    devices = json.loads(output(programs / "convoy", "devices", "--json", env=driver))["devices"]
    assert "cuda:0" in [device["name"] for device in devices]
