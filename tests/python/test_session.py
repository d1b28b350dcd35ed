"""convoy.InferenceSession on NumPy's arrays, beside ONNX Runtime's."""

import gc
import multiprocessing
import pickle
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import small_models
from library import DTYPES, assert_same, floats, load, make_model, node

import convoy

X = floats(2, 3)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    path = small_models.classifier(tmp_path_factory.mktemp("session"), ("batch", 3, None, 16))
    model = onnx.load(path)
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "Tëxt", 7
    onnx.helper.set_model_props(model, {"names": "{0: '猫'}", "stride": "32"})
    onnx.save(model, path)
    return path


def pair():
    return load(make_model([node("Add", "a b", "sum"), node("Sub", "a b", "gap")], {"a": X, "b": X}, outputs="sum gap"))


def identity(x):
    return load(make_model([node("Identity", "x")], {"x": x}))


def typical_script(ort, path):
    ort.set_default_logger_severity(2)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert "CPUExecutionProvider" in ort.get_available_providers()
    session = ort.InferenceSession(str(path), sess_options=options, providers=[("CPUExecutionProvider", {})])
    meta = session.get_modelmeta()
    facts = [
        [(port.name, port.shape, port.type) for port in session.get_inputs() + session.get_outputs()],
        [meta.producer_name, meta.domain, meta.description, meta.graph_name, meta.version, meta.custom_metadata_map],
        session.get_providers(),
    ]
    feeds = {session.get_inputs()[0].name: floats(2, 3, 9, 16)}
    outputs = session.run([session.get_outputs()[0].name], feeds, ort.RunOptions())
    return facts, outputs + session.run(None, input_feed={"image": floats(1, 3, 5, 16).tolist()})


def test_a_script_for_onnx_runtime_needs_only_another_import(classifier):
    (facts, outputs), (expected_facts, expected) = (typical_script(ort, classifier) for ort in (convoy, onnxruntime))
    assert facts == expected_facts
    assert_same(outputs, expected)
    assert all(type(output) is np.ndarray and output.flags.writeable for output in outputs)


def test_providers_choose_the_device(classifier):
    gpu = ("CUDAExecutionProvider", {"device_id": "0", "cudnn_conv_algo_search": "DEFAULT"})
    session = convoy.InferenceSession(classifier, None, ["CoreMLExecutionProvider", gpu, "CPUExecutionProvider"])
    assert session.device == convoy.Device("auto" if convoy.Device().kind == "cuda" else "cpu")
    session.set_providers(["CPUExecutionProvider"], [{}])
    assert session.device.name == "cpu"
    assert convoy.InferenceSession(classifier, providers=[gpu], device="cpu").device.name == "cpu"
    with pytest.warns(UserWarning, match="CoreML.*so the CPU is used"):
        assert convoy.InferenceSession(classifier, providers=["CoreMLExecutionProvider"]).device.name == "cpu"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "tpu"}, convoy.InvalidArgument, '"tpu" is not a device'),
        ({"device": "cuda:63"}, convoy.NoDevice, "."),
        ({"precision": "int8"}, convoy.InvalidArgument, "one of fp32, tf32, fp16, bf16, not 'int8'"),
        ({"threads": -1}, ValueError, "-1 threads"),
        ({"providers": "CPUExecutionProvider"}, convoy.InvalidArgument, "must be a list"),
        ({"providers": [("CPUExecutionProvider", 1)]}, convoy.InvalidArgument, "a name and a dict"),
        ({"providers": ["a", "b"], "provider_options": [{}]}, convoy.InvalidArgument, "2 providers but 1"),
    ],
)
def test_bad_options(classifier, options, error, message):
    with pytest.raises(error, match=message):
        convoy.InferenceSession(classifier, **options)


def test_bad_models(tmp_path, classifier):
    with pytest.raises(OSError, match=r"absent\.onnx: cannot be read: No such file"):
        convoy.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="null byte"):
        convoy.InferenceSession(f"{classifier}\0.other")
    with pytest.raises(convoy.InvalidModel, match="it is empty"):
        convoy.InferenceSession(b"")
    with pytest.raises(TypeError, match="a path or the bytes"):
        convoy.InferenceSession(onnx.load(classifier))


def test_a_precision_is_applied(device):
    x = floats(4, 64)
    model = make_model([node("MatMul", "x w")], {"x": x}, {"w": floats(64, 8)})
    exact, rounded = (load(model, device, precision=to).run(None, {"x": x})[0] for to in (None, "bf16"))
    error = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    if device == "cpu" and "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        assert error == 0
    else:
        assert 1e-4 < error < 2e-2


def test_outputs_are_chosen_by_name_and_belong_to_the_caller():
    session, feeds = pair(), {"b": X, "a": 3 * X}
    first = session.run(("gap", "sum", "gap"), feeds)
    second = session.run([], {"a": X, "b": X})
    del session
    assert_same(first, [2 * X, 4 * X, 2 * X])
    assert_same(second, [2 * X, 0 * X])


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"a": X}, r"the inputs \['b'\] are missing"),
        (None, {"a": X, "b": X, "c": X}, r"no input 'c'; it has \['a', 'b'\]"),
        (["total"], {"a": X, "b": X}, r"no output 'total'; it has \['sum', 'gap'\]"),
        (None, {"a": X, "b": X.T}, r'input "b": the shape is .*3.*2.* but the model takes .*2.*3'),
        (None, {"a": X, "b": X.astype(np.uint8)}, 'input "b": the type is uint8 but float32 is needed'),
        (None, {"a": X.astype(np.float16), "b": X}, 'input "a": the type is float16'),
        (None, {"a": "text", "b": X}, 'input "a": the type is <U4'),
        (None, {"a": None, "b": X}, 'input "a": the type is object'),
        (None, {"a": np.zeros([1] * 9, np.float32), "b": X}, 'input "a": it has 9 axes'),
    ],
)
def test_bad_feeds(names, feeds, message):
    session = pair()
    with pytest.raises(convoy.InvalidArgument, match=message):
        session.run(names, feeds)
    assert_same(session.run(["sum"], {"a": X, "b": X}), [2 * X])


WIDE = floats(4, 6, 10)
LAYOUTS = {
    "transposed": WIDE.transpose(2, 0, 1),
    "sliced": WIDE[1:, ::2, 3:],
    "reversed": WIDE[::-1, :, ::-1],
    "Fortran": np.asfortranarray(WIDE),
    "broadcast": np.broadcast_to(WIDE[0, 0], (3, 2, 10)),
    "read-only": np.frombuffer(WIDE.tobytes(), np.float32),
    "misaligned": np.frombuffer(b"\0" + WIDE.tobytes(), np.float32, offset=1),
    "big-endian": WIDE.astype(">f4"),
    "float64": WIDE.astype(np.float64),
    "a field": np.rec.fromarrays([WIDE[0], WIDE[1]])["f1"],
    "a scalar": np.float32(3),
    "empty": WIDE[:, :0],
}


@pytest.mark.parametrize("x", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_read_rightly(x):
    plain = np.array(x, np.float32, order="C")
    assert_same(load(make_model([node("Neg", "x")], {"x": plain})).run(None, {"x": x}), [-plain], 0, 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_type_passes(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    session = identity(x)
    for given in (x, np.asfortranarray(x), x.tolist()):
        assert_same(session.run(None, {"x": given}), [x], 0, 0)


def test_pythons_numbers_are_never_cut_to_fit():
    session = identity(np.zeros(1, np.uint8))
    with pytest.raises(convoy.InvalidArgument, match="float64 but uint8"):
        session.run(None, {"x": [1.5]})
    for too_large in ([256], [-1], [np.int64(300)], [np.array(300)]):
        with pytest.raises(convoy.InvalidArgument, match="do not fit"):
            session.run(None, {"x": too_large})


def test_outputs_can_be_given():
    session, gap = pair(), np.empty_like(X)
    total, same = session.run(None, {"a": 3 * X, "b": X}, outputs={"gap": gap})
    assert same is gap
    assert_same([total, gap], [4 * X, 2 * X])
    for outputs, message in [
        ({"gap": np.empty((3, 2), np.float32)}, r"the shape is \(3, 2\) but the run needs \(2, 3\)"),
        ({"gap": np.empty((3, 2), np.float32).T}, "contiguous"),
        ({"gap": np.empty((2, 3))}, "float32"),
        ({"gap": X.tolist()}, "contiguous array"),
        ({"gap": np.frombuffer(bytes(24), np.float32).reshape(2, 3)}, "read-only"),
        ({"gap": X}, 'shares memory with "a"'),
        ({"gap": gap, "sum": gap}, 'shares memory with "sum"'),
        ({"other": gap}, "no output 'other'"),
    ]:
        with pytest.raises(convoy.InvalidArgument, match=message):
            session.run(None, {"a": X, "b": X}, outputs=outputs)


def test_threads_share_a_session(classifier, device):
    session = load(classifier, device, cached_shapes=2)
    reference = onnxruntime.InferenceSession(classifier)
    feeds = [{"image": floats(1 + i % 3, 3, 8, 16, seed=i)} for i in range(48)]
    with ThreadPoolExecutor(6) as threads:
        for feed, outputs in zip(feeds, threads.map(lambda feed: session.run(None, feed), feeds), strict=True):
            assert_same(outputs, reference.run(None, feed), atol=1e-4)


def test_a_run_lets_other_threads_work():
    """With no forced switches, the other thread gets its turn only if a run lets go of the GIL."""
    session, go, turns = identity(WIDE), threading.Event(), []
    session.run(None, {"x": WIDE})
    other = threading.Thread(target=lambda: go.wait() and turns.append(1))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run(None, {"x": WIDE}) and turns for _ in range(1_000_000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_runs_and_refusals_leak_nothing():
    session, out = pair(), np.empty_like(X)

    def work():
        for _ in range(500):
            session.run(["gap"], {"a": X, "b": np.asfortranarray(X)}, outputs={"sum": out})
            np.from_dlpack(session.run(None, {"a": convoy.from_dlpack(X), "b": X})[0])
            for bad in (X.T, "text"):
                try:  # noqa: SIM105
                    session.run(None, {"a": X, "b": bad})
                except convoy.InvalidArgument:
                    pass
        gc.collect()
        sys._clear_type_cache()  # which keeps the names of attributes that were looked up
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X), sys.getrefcount(out)

    tracemalloc.start()
    (before, *references), (after, *references_after) = work(), work()
    tracemalloc.stop()
    assert after - before < 4000
    assert references == references_after


def test_large_outputs_reuse_memory_but_do_not_hoard_it():
    x, cpu = np.ones(2**20, np.float32), convoy.Device("cpu")
    session = identity(x)
    cpu.release_cache()
    address = session.run(None, {"x": x})[0].ctypes.data
    kept = [session.run(None, {"x": i * x})[0] for i in range(40)]
    assert kept[0].ctypes.data == address
    assert [y[-1] for y in kept] == list(range(40))
    del kept
    assert cpu.memory_statistics().cached_bytes <= 16 * x.nbytes


def test_prepared_shapes_outlast_freezing_and_pickling(classifier):
    session = load(classifier)
    [scores] = session.prepare({"image": (5, 3, 8, 16)})
    assert (scores.name, scores.shape, scores.dtype) == ("scores", [5, 10], np.float32)
    session.freeze()
    for same in (session, pickle.loads(pickle.dumps(session))):
        assert same.run(None, {"image": floats(5, 3, 8, 16)})[0].shape == (5, 10)
        with pytest.raises(convoy.InvalidArgument, match="frozen"):
            same.run(None, {"image": floats(4, 3, 8, 16)})


def test_named_sizes_can_be_fixed(tmp_path):
    options = convoy.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    session = convoy.InferenceSession(small_models.identity(tmp_path, ("batch", 3)), options, device="cpu")
    session.freeze()
    assert session.get_inputs()[0].shape == [2, 3]
    assert_same(session.run(None, {"x": X}), [X])


@pytest.mark.parametrize("form", ["bytes", "one file", "weight files"])
def test_a_pickle_needs_none_of_the_files(classifier, tmp_path, form):
    path, feeds = tmp_path / "model.onnx", {"image": floats(2, 3, 8, 16)}
    (tmp_path / "deep").mkdir()
    external = {"save_as_external_data": form == "weight files", "location": "deep/weights", "size_threshold": 0}
    onnx.save(onnx.load(classifier), path, **external)
    session = load(path.read_bytes() if form == "bytes" else path, precision="bf16")
    pickled = pickle.dumps(session)
    for file in (path, *tmp_path.glob("deep/*")):
        file.unlink()
    twice = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert_same(twice.run(None, feeds), session.run(None, feeds), 0, 0)


def test_a_changed_file_is_never_pickled_as_the_model(tmp_path):
    session = load(small_models.identity(tmp_path, (2, 3)))
    small_models.identity(tmp_path, (2, 3, 4))
    with pytest.raises(pickle.PicklingError, match="has changed"):
        pickle.dumps(session)


class Labelled(convoy.InferenceSession):
    def __init__(self, folder):
        super().__init__(small_models.identity(folder, (2, 3)), device="cpu")
        self.labels = ["a", "b"]


def test_a_subclass_pickles_with_what_it_adds(tmp_path):
    copy = pickle.loads(pickle.dumps(Labelled(tmp_path)))
    assert copy.labels == ["a", "b"]
    assert_same(copy.run(None, {"x": X}), [X])


def run_in_worker(session):
    return session.run(["sum"], {"a": X, "b": X})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_session_goes_to_worker_processes():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same(pool.apply(run_in_worker, [pair()]), [2 * X])


def test_the_librarys_warnings_reach_logging(caplog):
    model = make_model([node("Neg", "x")], {"x": X})
    model.opset_import[0].version = 999
    load(model)
    assert [(record.name, record.levelname) for record in caplog.records] == [("convoy", "WARNING")]
    assert "opset 999 is read as" in caplog.text
