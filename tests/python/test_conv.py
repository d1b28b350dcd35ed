"""`convoy conv`, and the example that trains a network."""

import subprocess

import pytest
from conftest import BUILD, ROOT

SMALL = "-n 2 -c 8 -H 9 -W 10 -k 16"


def results(convoy, device, line):
    document = convoy.json(*line.split(), "--device", device)
    assert all(row["verified"] and row["time_us"] > 0 for row in document["results"])
    return document["output_shape"], document["results"]


def test_a_line_from_a_log_runs_and_shows_a_table(convoy, device):
    line = (
        "convfp16 -n 2 -c 16 -H 14 -W 14 -k 32 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -l 1 -j 1 --in_layout NHWC "
        "--fil_layout NHWC --out_layout NHWC -m conv -g 1 -F 1 -t 1"
    )
    title, heading, *rows = convoy(*line.split(), "--device", device).stdout.splitlines()
    assert title.endswith("float16: x 2x16x14x14, weights 32x16x3x3, y 2x32x7x7")
    assert heading.split() == ["direction", "solver", "time", "(us)", "TFLOP/s", "workspace", "error"]
    assert rows
    assert all(row.startswith("forward ") and row.endswith(" ok") for row in rows)


@pytest.mark.parametrize(
    ("line", "shape", "directions"),
    [
        (f"conv {SMALL} -b 1", "2x16x7x8", ["forward", "backward-data", "backward-weights", "backward-bias"]),
        (f"conv {SMALL} -F 6 -y 1 -x 2 -j 3 -q 2 -g 4", "2x16x9x11", ["backward-data", "backward-weights"]),
        (f"conv {SMALL} -F 1 -m trans -u 2 -v 3 -Y 1 -X 2 -p 1", "2x16x18x32", ["forward"]),
        (f"conv {SMALL} -F 1 -z same -u 2 -v 2 -w 1", "2x16x5x5", ["forward"]),
        (f"conv {SMALL} -F 1 --pad_mode valid -p 4", "2x16x7x8", ["forward"]),
        (f"convbfp16 {SMALL} -F 1 -_ 3 -! 7 -@ 2 -# 2 -$ 1 -^ 3 -I NDHWC", "2x16x3x7x8", ["forward"]),
    ],
)
def test_flags_mean_what_they_do_in_miopendriver(convoy, device, line, shape, directions):
    found, rows = results(convoy, device, f"{line} -S 0")
    assert (found, [row["direction"] for row in rows]) == (shape, directions)


def test_a_solver_can_be_named(convoy):
    _, [row] = results(convoy, "cpu", f"conv {SMALL} -F 4 -S cpu_reference")
    assert (row["solver"], row["workspace_bytes"]) == ("cpu_reference", 0)
    assert row["tflops"] == pytest.approx(2 * 2 * 16 * 7 * 8 * 8 * 9 / row["time_us"] / 1e6, rel=1e-3)
    assert '"nonesuch"' in convoy.failure("conv", *SMALL.split(), "-S", "nonesuch", "--device", "cpu", "--json")


@pytest.mark.parametrize("flags", ["-n x", "-c 0", "-F 8", "-_ 4", "-m fft", "-I CHWN", "-H 99999999999999999999"])
def test_a_bad_flag_is_wrong_usage(convoy, flags):
    assert f'not "{flags.split()[1]}"' in convoy("conv", *flags.split(), status=2).stderr


@pytest.mark.parametrize(
    ("flags", "field"), [("-g 2", "`groups`"), ("-y 40", "`filter_size[0]`"), ("-n 2000000000 -H 2000000000", "`x`")]
)
def test_an_impossible_convolution_names_its_field(convoy, flags, field):
    assert field in convoy.failure("conv", *flags.split())


def test_the_training_example_learns(device, tmp_path):
    program = tmp_path / "train"
    libraries = [f"-L{BUILD}", "-lconvoy", "-lm", f"-Wl,-rpath,{BUILD}"]
    subprocess.check_call(
        ["cc", "-Wall", "-Werror", "examples/train.c", "-Iinclude", *libraries, "-o", program], cwd=ROOT
    )
    losses = [float(line.split()[-1]) for line in subprocess.check_output([program, device], text=True).splitlines()]
    assert losses[0] > 0.5
    assert losses[-1] < losses[0] / 5
