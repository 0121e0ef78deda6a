"""The promises of docs/serving.md that need a process of their own, or Python."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import headrace
from support import make_graph, make_model, node

PRELUDE = """
import os, resource, signal, sys, threading, time
import numpy as np, headrace

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() / 2**20

def mappings():
    return open("/proc/self/maps").read().count("\\n")

def picture(height, width=None):
    return np.full((1, 16, height, width or height), 0.5, np.float32)

def refusal(action):
    try:
        action()
    except headrace.Error as error:
        return error
    raise AssertionError("it was not refused")
"""
KERNELS = ["all", "onednn"] if headrace.library_info()["onednn"] else ["all"]


@pytest.fixture
def script(tmp_path):
    """Runs code in a new interpreter, in which `path` names a file that holds the model."""

    def run(model, code, status=0, first="", python=sys.executable, **names):
        path = tmp_path / "model.onnx"
        path.write_bytes(model)
        values = "".join(f"{k} = {v!r}\n" for k, v in (names | {"path": str(path)}).items())
        program = tmp_path / "program.py"
        program.write_text(first + PRELUDE + values + textwrap.dedent(code))
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        environment.pop("OMP_WAIT_POLICY", None)
        done = subprocess.run(
            [python, program], env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == status, done.stderr
        return path

    return run


def convolutions(layers, channels=16):
    rng, widths = np.random.default_rng(0), [16] + [channels] * layers
    weights = {
        f"w{i}": rng.standard_normal((widths[i + 1], widths[i], 3, 3), np.float32) / 12
        for i in range(layers)
    }
    nodes = [node("Conv", [f"v{i}", f"w{i}"], [f"v{i + 1}"], pads=[1] * 4) for i in range(layers)]
    return make_model(nodes, {"v0": (np.float32, [1, 16, "h", "w"])}, [f"v{layers}"], weights)


def counted(name, action):
    before = headrace.counters()[name]
    action()
    return headrace.counters()[name] - before


def picture(side):
    return np.full((1, 16, side, side), 0.5, np.float32)


@pytest.mark.parametrize("kernels", KERNELS)
def test_memory_is_flat_under_changing_shapes(script, kernels):
    code = """
    model, rng = headrace.load(path, threads=1, kernels=kernels), np.random.default_rng(0)
    model.run(picture(24))
    alone, samples = resident(), []
    for _ in range(2):
        for sides in rng.integers(1, 25, (300, 2)):
            model.run(picture(*sides))
        samples.append((resident(), mappings()))
    assert samples[1][0] < min(1.25 * alone, samples[0][0] + 2), (alone, samples)
    assert samples[1][1] <= samples[0][1] + 8, samples
    """
    script(convolutions(40), code, kernels=kernels)


def test_a_set_of_shapes_is_kept_even_after_many_others():
    model = headrace.load(convolutions(40), threads=1)

    def cycle(sides):
        return counted("plans_bound", lambda: [model.run(picture(side)) for side in sides])

    assert [cycle(range(1, 25)) for _ in range(2)] == [24, 0]
    for height in range(1, 101):
        model.run(np.ones((1, 16, height, 2), np.float32))
    assert [cycle(range(1, 25)) for _ in range(6)][-1] == 0


def test_the_budget_counts_weights_that_only_an_idle_plan_holds():
    """A small picture and a large one want these weights packed in different ways."""

    def packed_on_return(**options):
        model = headrace.load(convolutions(3, 128), threads=1, kernels="simd", **options)
        counts = [counted("weights_packed", lambda s=s: model.run(picture(s))) for s in (1, 32, 1)]
        assert counts[1] > 0
        return counts[2]

    assert packed_on_return() == 0
    assert packed_on_return(cache_bytes=2**20) > 0


def test_trimming_gives_memory_back(script):
    code = """
    model = headrace.load(path, threads=1)
    model.run(picture(4))
    before, y = resident(), model.run(picture(256))["v3"].sum()
    assert resident() > before + 30
    model.trim()
    assert resident() < before + 4
    assert model.run(picture(256))["v3"].sum() == y
    """
    script(convolutions(3, 64), code)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_thousand_opens_leak_nothing(script, kernels):
    code = """
    def usage(opens):
        for _ in range(opens):
            headrace.load(path, threads=2, kernels=kernels, wait="sleep").run(picture(8))
        return resident(), mappings(), len(os.listdir("/proc/self/fd"))
    before, after = usage(50), usage(1000)
    assert after[0] < before[0] + 0.5 and after[1:] == before[1:], (before, after)
    """
    script(convolutions(1), code, kernels=kernels)


def test_the_workers_of_a_thread_end_with_it(script):
    code = """
    def threads():
        return len(os.listdir("/proc/self/task"))
    model, before, during = headrace.load(path, threads=3), threads(), []
    caller = threading.Thread(target=lambda: (model.run(picture(64)), during.append(threads())))
    caller.start()
    caller.join()
    assert during == [before + 3]
    while threads() > before:
        time.sleep(0.01)
    """
    script(convolutions(1), code)


@pytest.mark.parametrize("wait", ["spin", "sleep"])
@pytest.mark.parametrize("kernels", KERNELS)
def test_idle_workers_use_no_cpu(script, kernels, wait):
    """CPU time, which other processes can only lower here."""
    code = """
    model, idle = headrace.load(path, threads=2, kernels=kernels, wait=wait), []
    for _ in range(8):
        model.run(picture(64))
        start = time.process_time()
        time.sleep(0.1)
        idle.append(time.process_time() - start)
    assert np.median(idle[2:]) < 0.005, idle
    """
    script(convolutions(2), code, kernels=kernels, wait=wait)


def test_the_default_thread_count_follows_the_cpuset(script):
    code = """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert headrace.load(path).plan(picture(64))["threads"] == 1
    """
    script(convolutions(1), code)


@pytest.mark.parametrize("host", ["", "ctypes.CDLL('libgomp.so.1')"])
@pytest.mark.parametrize("setting", ["OMP_PROC_BIND='true'", "OMP_PLACES='threads'"])
def test_openmp_binding_leaves_all_cpus_to_the_workers(script, setting, host):
    first = f"""
import ctypes, os
cpus = os.sched_getaffinity(0)
os.environ.update({setting})
{host}
own = os.sched_getaffinity(0)
"""
    code = """
    assert headrace.library_info()["threads"] == threads
    before = set(os.listdir("/proc/self/task"))
    headrace.load(path, threads=2, kernels="simd").run(picture(64))
    (worker,) = set(os.listdir("/proc/self/task")) - before
    assert os.sched_getaffinity(int(worker)) == cpus
    headrace.load(path, threads=2, kernels="onednn").run(picture(64))
    assert os.sched_getaffinity(0) == own
    """
    script(convolutions(1), code, first=first, threads=headrace.library_info()["threads"])


@pytest.mark.parametrize(("cap", "isa"), [("avx3", None), ("baseline", "baseline"), ("", "best")])
def test_a_cap_on_the_instruction_set_is_followed_or_refused(script, cap, isa):
    code = """
    if isa:
        assert headrace.library_info()["isa"] == isa or isa == "best"
        headrace.load(path).run(picture(4))
    else:
        for action in headrace.library_info, lambda: headrace.load(path):
            assert "HEADRACE_MAX_ISA" in str(refusal(action))
    """
    first = f"import os; os.environ['HEADRACE_MAX_ISA'] = {cap!r}"
    script(convolutions(1), code, first=first, isa=isa)


@pytest.mark.skipif("onednn" not in KERNELS, reason="built without oneDNN")
def test_onednn_is_loaded_on_first_use(script):
    code = """
    def is_mapped(name):
        return name in open("/proc/self/maps").read()
    headrace.library_info()
    headrace.load(path, threads=2).run(picture(64))
    assert not is_mapped("dnnl") and not is_mapped("libgomp")
    os.chdir("/")
    headrace.load(path, threads=2, kernels="onednn").run(picture(64))
    assert is_mapped("dnnl")
    """
    script(convolutions(1), code)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_pool_of_forked_processes_shares_an_open_model(script, kernels):
    code = """
    import multiprocessing
    model = headrace.load(path, threads=2, kernels=kernels)
    def total(side):
        return model.run(picture(side))["v2"].sum()
    first = total(64)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        totals = pool.map(total, [64, 48, 40, 64])
    assert totals == [first, total(48), total(40), total(64)]
    """
    script(convolutions(2), code, kernels=kernels)


@pytest.mark.parametrize("first", ["import headrace, torch", "import torch, headrace"])
def test_it_runs_beside_pytorch(script, first):
    python = os.environ.get("TORCH_PYTHON", "")
    if not os.path.exists(python):
        pytest.skip("TORCH_PYTHON names no interpreter with PyTorch")
    code = """
    torch.set_num_threads(3)
    models = [headrace.load(path, threads=2, kernels=kernels) for kernels in ("all", "onednn")]
    w = np.random.default_rng(0).standard_normal((16, 16, 3, 3), np.float32) / 12
    for model in models * 2:
        y = torch.conv2d(torch.from_numpy(picture(64)), torch.from_numpy(w), padding=1)
        assert np.allclose(model.run(picture(64))["v1"], y, atol=1e-4)
    assert torch.get_num_threads() == 3
    """
    script(convolutions(1), code, first=first, python=python)


def growing_loop(body_nodes, outputs):
    """Runs while `go` is true, with no count."""
    flag, vector = (bool, []), (np.float32, ["n"])
    body = make_graph(
        [node("Identity", ["c"], ["again"]), *body_nodes],
        {"i": (np.int64, []), "c": flag, "v": vector},
        {"again": flag} | dict.fromkeys(outputs, vector),
    )
    names = [f"final_{name}" for name in outputs]
    loop = node("Loop", ["", "go", "x"], names, body=body)
    return make_model([loop], {"go": flag, "x": vector}, names)


@pytest.mark.parametrize("quick_runs", [0, 20])
def test_ctrl_c_ends_an_endless_loop(script, quick_runs):
    code = """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(30)
    model, x = headrace.load(path, threads=1), np.ones(4, np.float32)
    for _ in range(quick_runs):
        model.run({"go": False, "x": x})
    def press():
        while headrace.counters()["steps_run"] < 1000:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()
    try:
        model.run({"go": True, "x": x})
    except KeyboardInterrupt:
        assert (model.run({"go": False, "x": x})["final_w"] == x).all()
        sys.exit(7)
    """
    script(growing_loop([node("Neg", ["v"], ["w"])], ["w"]), code, 7, quick_runs=quick_runs)


def greedy_models(elements):
    """Small files that ask for this many elements, each in another way, with their inputs."""
    x, go = {"x": np.ones(1, np.float32)}, {"go": np.array(True), "x": np.ones(2**16, np.float32)}
    size, limit = {"size": np.array([elements])}, {"n": np.array(elements)}
    filled, counting = node("ConstantOfShape", ["size"], ["c"]), {"a": 0, "step": 1}
    negations = [node("Neg", [f"c{'-' * i}"], [f"c{'-' * (i + 1)}"]) for i in range(8)]
    plus_x = [node("Add", ["c", "x"], ["s"]), node("Softmax", ["s"], ["y"])]
    return {
        "shape as input": (make_model([filled], size, ["c"]), size),
        "range": (
            make_model([node("Range", ["a", "n", "step"], ["y"])], limit, ["y"], counting),
            limit,
        ),
        "broadcast": (
            make_model([node("Expand", ["x", "size"], ["c"]), *plus_x], x, ["y"], size),
            x,
        ),
        "constant": (make_model([filled, *plus_x], x, ["y"], size), x),
        "folded": (make_model([filled, *negations], x, ["c" + "-" * 8], size), x),
        "doubling": (growing_loop([node("Concat", ["v", "v"], ["w"], axis=0)], ["w"]), go),
        "scanning": (growing_loop([node("Neg", ["v"], [name]) for name in "wz"], "wz"), go),
    }


@pytest.mark.parametrize("name", greedy_models(0))
def test_run_bytes_stops_a_greedy_model(name):
    source, feeds = greedy_models(2**26)[name]
    with pytest.raises(headrace.Error, match="run_bytes") as caught:
        headrace.load(source, threads=1, run_bytes=2**22).run(feeds)
    assert caught.value.status == headrace.Status.NO_MEMORY


def test_run_bytes_counts_the_arena_and_the_outputs():
    source, x = convolutions(3), picture(64)
    needed = headrace.load(source, threads=1).plan(x)["arena_bytes"] + x.nbytes
    headrace.load(source, threads=1, run_bytes=needed).run(x)
    model = headrace.load(source, threads=1, run_bytes=needed - 1)
    with pytest.raises(headrace.Error, match=f"needs at least {needed} bytes"):
        model.run(x)
    model.run(picture(8))


def test_greedy_models_are_refused_in_a_small_address_space(script):
    cases = [
        (source, {name: value.tolist() for name, value in feeds.items()})
        for elements in (2**29, 2**40)
        for source, feeds in list(greedy_models(elements).values())[:5]
    ]
    code = """
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    for source, feeds in cases:
        error = refusal(lambda: headrace.load(source, threads=2).run(feeds))
        assert error.status == headrace.Status.NO_MEMORY and "bytes" in str(error), error
    headrace.load(path, threads=2).run(picture(32))
    """
    script(convolutions(1), code, cases=cases)


@pytest.mark.parametrize("kernels", KERNELS)
def test_threads_that_cannot_start_are_done_without_or_refused(script, kernels):
    code = """
    expected = headrace.load(path, threads=1, kernels="simd").run(picture(256))["v1"]
    model = headrace.load(path, threads=200, kernels=kernels)
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    try:
        assert np.allclose(model.run(picture(256))["v1"], expected, atol=1e-4)
    except headrace.Error as error:
        assert error.status == headrace.Status.NO_MEMORY and kernels == "onednn", error
    """
    script(convolutions(1), code, kernels=kernels)


@pytest.mark.skipif("onednn" not in KERNELS, reason="built without oneDNN")
def test_primitives_are_refused_before_the_address_space_ends(script):
    code = """
    model = headrace.load(path, threads=1, kernels="onednn", cache_bytes=2**40)
    model.run(np.ones((1, 64), np.float32))
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**26, used + 2**26))
    error = refusal(lambda: [model.run(np.ones((m, 64), np.float32)) for m in range(1, 2000)])
    assert "to create a oneDNN primitive" in str(error), error
    """
    w = {"w": np.ones((64, 64), np.float32)}
    script(
        make_model([node("MatMul", ["x", "w"], ["y"])], {"x": (np.float32, ["m", 64])}, ["y"], w),
        code,
    )


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_that_stops_halfway_leaves_the_old_file(script, is_killed):
    """A limit on file size stands for the full disk, and its signal for the kill."""
    code = """
    model = headrace.load(path)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))
    error = refusal(lambda: model.save(path))
    assert error.status == headrace.Status.IO_ERROR and path in str(error), error
    """
    source = convolutions(8)
    path = script(source, code, -signal.SIGXFSZ if is_killed else 0, is_killed=is_killed)
    assert path.read_bytes() == source
    assert sorted(file.name for file in path.parent.iterdir()) == ["model.onnx", "program.py"]


def test_an_open_model_outlives_its_file(tmp_path):
    path, other = tmp_path / "model.onnx", tmp_path / "other.onnx"
    path.write_bytes(convolutions(4))
    path.chmod(0o600)
    model = headrace.load(path)
    expected = model.run(picture(8))["v4"]
    other.write_bytes(convolutions(1))

    def save_over():
        model.save(path)
        assert path.stat().st_mode & 0o777 == 0o600
        assert np.array_equal(headrace.load(path).run(picture(8))["v4"], expected)

    for change in (save_over, lambda: other.replace(path), path.unlink):
        change()
        model.trim()
        assert np.array_equal(model.run(picture(8))["v4"], expected)
