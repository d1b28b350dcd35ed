"""The peers on the CPU, which run the same ONNX file as Convoy."""

import time
from collections.abc import Callable

from bench import agreement
from bench.agreement import Array
from bench.cases import Case
from bench.peer import Peer


def make(name: str, case: Case, threads: int) -> Peer:
    inputs = agreement.load_arrays(case.folder, "input")
    run = (openvino_run if name == "openvino" else onnxruntime_run)(case, inputs, threads)

    def sample() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e6

    return Peer(sample, run)


def onnxruntime_run(case: Case, inputs: list[Array], threads: int) -> Callable[[], list[Array]]:
    session = agreement.open_reference(case.model, threads)
    return lambda: agreement.run_reference(session, inputs)


def openvino_run(case: Case, inputs: list[Array], threads: int) -> Callable[[], list[Array]]:
    import openvino  # optional

    # By default it would drop to bf16 on processors that have it.
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(case.model, "CPU", settings).create_infer_request()
    return lambda: list(request.infer(inputs, share_inputs=True, share_outputs=True).values())
