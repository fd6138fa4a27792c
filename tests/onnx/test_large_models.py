"""A large model's weights lie in temporary files. These tests make small models count as large."""

import errno
import gc
import logging
import mmap
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import mlgraph
from mlgraph import cache, spill
from onnx_frontend import InferenceSession, types
from onnx_frontend.loading import reader, storage
from tests.onnx.models import assert_same, floats, graph, integers, model, node, wrapped

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's fork and /proc")

TABLE, MATRIX = floats(4096, 512), floats(300, 512, seed=1)
RUNS = [{"ids": integers(0, 4096, count)} for count in (1, 70)]


@pytest.fixture(autouse=True)
def folder(tmp_path_factory, monkeypatch):
    """Where the temporary files go. It may be a tmpfs, which serves a test as well as a disk."""
    monkeypatch.setenv("MLGRAPH_SPILL", str(folder := tmp_path_factory.mktemp("spill")))
    monkeypatch.setattr(spill, "_is_in_memory", lambda _: False)
    monkeypatch.setattr(spill, "_FILE_BYTES", 1 << 20)
    monkeypatch.setattr(spill, "_SPARE_BYTES", 0)
    monkeypatch.setattr(storage, "_LARGE_MODEL_BYTES", 1 << 16)
    return folder


def saved(folder, table=TABLE, **options):
    """One weight goes to the device as it is, and the other is transposed first."""
    nodes = [node("Gather", "table ids", "x"), node("Gemm", "x matrix", "y", transB=1)]
    onnx.save(model(nodes, RUNS, "y", {"table": table, "matrix": MATRIX}), folder / "model.onnx", **options)
    return folder / "model.onnx"


def check(session, table=TABLE):
    for feeds in RUNS:
        assert_same(session.run(None, feeds), [table[feeds["ids"]] @ MATRIX.T], atol=1e-3)


def is_spilled(weights):
    owner = weights.bytes()
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, memoryview) and isinstance(owner.obj, mmap.mmap)


def spilled_weights(path):
    return [is_spilled(x.constant.data) for each in reader.load(path).graph.nodes for x in each.inputs if x.constant]


def resident_bytes(folder):
    """Of each file in a folder that this process has mapped."""
    mappings = Path("/proc/self/smaps").read_text().split(f" {folder}/")[1:]
    return [int(text.partition("Rss:")[2].split()[0]) << 10 for text in mappings]


@pytest.mark.parametrize("is_external", [False, True])
def test_the_model_s_files_may_be_overwritten_or_deleted(context, tmp_path, is_external):
    path = saved(tmp_path, save_as_external_data=is_external)
    assert spilled_weights(path) == [True, True]
    session = InferenceSession(path, context=context)
    for each in tmp_path.iterdir():
        with each.open("r+b") as file:
            file.write(b"\xff" * each.stat().st_size)
    shutil.rmtree(tmp_path)
    check(session)


def test_a_model_given_as_bytes(host, tmp_path):
    data = saved(tmp_path).read_bytes()
    assert spilled_weights(data) == [True, True]
    check(InferenceSession(data, context=host))


def test_a_small_model_stays_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_LARGE_MODEL_BYTES", TABLE.nbytes + MATRIX.nbytes + 1)
    assert spilled_weights(saved(tmp_path, save_as_external_data=True)) == [False, False]


def test_many_small_files_add_up_to_a_large_model(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "_LARGE_MODEL_BYTES", TABLE.nbytes + MATRIX.nbytes)
    assert spilled_weights(saved(tmp_path, save_as_external_data=True, all_tensors_to_one_file=False)) == [False, True]


@pytest.mark.parametrize("element", types.ALL, ids=str)
def test_weights_of_every_type(host, element):
    array = integers(0, 2 if element is types.BOOL else 8, 200_001).astype(element.numpy)
    holder = graph([], [], "w")
    holder.initializer.append(numpy_helper.from_array(array, "w"))
    assert_same(InferenceSession(wrapped(holder).SerializeToString(), context=host).run(None, {}), [array])


@on_linux
@pytest.mark.parametrize("has_cache", [False, True])
def test_weights_leave_memory_once_the_device_has_them_and_the_disk_with_the_model(
    gpu, tmp_path, folder, monkeypatch, has_cache
):
    monkeypatch.setenv("MLGRAPH_CACHE", str(tmp_path / "cache") if has_cache else "off")
    session = InferenceSession(saved(tmp_path), context=gpu)
    assert len(resident_bytes(folder)) == 2 and not os.listdir(folder)
    assert sum(resident_bytes(folder)) < TABLE.nbytes // 8
    check(session)
    assert sum(resident_bytes(folder)) < TABLE.nbytes // 8
    session.close()
    gc.collect()
    assert not resident_bytes(folder)


def test_an_evicted_array_keeps_its_contents_and_its_file_goes_with_it(folder):
    (data := spill.Spill().empty(TABLE.nbytes))[:] = TABLE.view(np.uint8).ravel()
    spill.evict(data[5:-5])
    assert data.tobytes() == TABLE.tobytes() and len(os.listdir(folder)) == (sys.platform == "win32")
    del data
    assert not os.listdir(folder)


def test_the_cache_s_key_covers_spilled_weights():
    def digest(array):
        (data := spill.Spill().empty(array.nbytes).view(array.dtype).reshape(array.shape))[:] = array
        return cache.digest([mlgraph.Weights(data)])

    changed = TABLE.copy()
    changed[-1, -1] += 1
    assert digest(TABLE) == cache.digest([mlgraph.Weights(TABLE)]) != digest(changed)


def test_a_session_whose_context_is_lost_can_still_be_pickled(gpu, tmp_path):
    with mlgraph.create_context() as context:
        check(session := InferenceSession(saved(tmp_path), context=context))
    shutil.rmtree(tmp_path)
    check(pickle.loads(pickle.dumps(session)))


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_reads_the_weights_and_leaves_them_to_its_parent(host, tmp_path):
    session = InferenceSession(saved(tmp_path), context=host)
    if not (child := os.fork()):
        try:
            check(session)
            check(InferenceSession(saved(tmp_path, -TABLE), context=host), -TABLE)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    check(session)


def test_a_system_with_none_of_posix_s_calls(host, tmp_path, monkeypatch):
    for module, name in ((os, "preadv"), (os, "posix_fallocate"), (mmap, "MADV_DONTNEED")):
        monkeypatch.delattr(module, name, raising=False)
    monkeypatch.setattr(storage, "_MOST_SHARE", 3 << 20)
    path = saved(tmp_path)
    assert spilled_weights(path) == [True, True]
    check(InferenceSession(path, context=host))


@pytest.mark.parametrize("fault", ["off", "missing", "nearly full", "itself in memory"])
def test_weights_stay_in_memory_if_the_folder_will_not_do(host, tmp_path, folder, monkeypatch, caplog, fault):
    if fault in ("off", "missing"):
        monkeypatch.setenv("MLGRAPH_SPILL", fault if fault == "off" else str(folder / fault))
    elif fault == "nearly full":
        monkeypatch.setattr(spill, "_SPARE_BYTES", 1 << 60)
    else:
        monkeypatch.setattr(spill, "_is_in_memory", lambda _: True)
    with caplog.at_level(logging.INFO, "mlgraph"):
        path = saved(tmp_path)
        assert spilled_weights(path) == [False, False]
    assert not caplog.text if fault == "off" else fault in caplog.text
    check(InferenceSession(path, context=host))


def test_a_disk_that_fills_during_the_load(host, tmp_path, monkeypatch):
    def claim(descriptor, _, nbytes):
        if nbytes < TABLE.nbytes:
            raise OSError(errno.ENOSPC, "No space left on device")
        os.ftruncate(descriptor, nbytes)

    monkeypatch.setattr(os, "posix_fallocate", claim, raising=False)
    path = saved(tmp_path)
    assert spilled_weights(path) == [True, False]
    check(InferenceSession(path, context=host))


@on_linux
def test_a_file_in_memory_is_told_from_one_on_disk(monkeypatch):
    monkeypatch.undo()
    with open(os.memfd_create("test"), "rb") as in_memory, open("/proc/self/status", "rb") as other:
        assert spill._is_in_memory(in_memory) and not spill._is_in_memory(other)


def test_the_user_s_own_mapping_is_never_evicted():
    with tempfile.TemporaryFile() as file:
        file.truncate(1 << 16)
        (data := np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8))[:] = 7
        spill.evict(data)
        assert (data == 7).all()
