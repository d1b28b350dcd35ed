"""The peers on the CPU, which run the same ONNX file as Convoy."""

import sys
import time
from collections.abc import Callable

from bench import agreement
from bench.agreement import Array
from bench.cases import Case
from bench.peer import Peer


def make(name: str, case: Case, threads: int, precision: str) -> Peer:
    """ONNX Runtime has no bf16 on the CPU, and always runs in fp32."""
    inputs = agreement.load_arrays(case.folder, "input")
    run = (
        openvino_run(case, inputs, threads, precision) if name == "openvino" else onnxruntime_run(case, inputs, threads)
    )

    def sample() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e6

    return Peer(sample, run)


def onnxruntime_run(case: Case, inputs: list[Array], threads: int) -> Callable[[], list[Array]]:
    session = agreement.open_reference(case.model, threads)
    return lambda: agreement.run_reference(session, inputs)


def openvino_run(case: Case, inputs: list[Array], threads: int, precision: str) -> Callable[[], list[Array]]:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing it reports to its makers
    import openvino  # optional

    hint = "bf16" if precision == "bf16" else "f32"  # by default it would drop to bf16 on processors that have it
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": threads}
    core = openvino.Core()
    model = core.read_model(case.model)
    model.reshape({i: array.shape for i, array in enumerate(inputs)})  # it is slower with sizes left open
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())
