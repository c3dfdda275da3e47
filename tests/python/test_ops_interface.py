"""Params, the tensors that operations take and give, Prof, and the documents and example that come with them."""

import copy
import json
import locale
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from conftest import ROOT
from ops_support import int32

from planish import ops

ADD = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_ADD)
CACHING = ops.ReshapeAndCacheParam(kv_cache_cfg=ops.ReshapeAndCacheParam.KvCacheCfg.K_CACHE_V_BYPASS)


def test_params_are_values():
    part = ops.RmsNormParam.NormParam(epsilon=0.5)
    param = ops.RmsNormParam(ops.RmsNormParam.RmsNormType.RMS_NORM_NORM, part)
    param.norm_param.epsilon = 3
    assert (part.epsilon, param.norm_param.epsilon, ops.RmsNormParam().norm_param.epsilon) == (0.5, 3.0, 1e-5)
    operation = ops.Operation(param)
    param.norm_param.epsilon = 0
    assert operation.forward([torch.ones(4), torch.ones(4)])[0].tolist() == [0.5] * 4
    assert pickle.loads(pickle.dumps(param)) == copy.deepcopy(param) == param != ops.RmsNormParam()

    softmax = ops.SoftmaxParam([1])
    softmax.axes.append(2)
    assert softmax.axes == [1]
    name, text = repr(ops.LinearParam(has_bias=False)).split(": ", 1)
    assert name == "LinearParam" and json.loads(text)["has_bias"] is False


@pytest.fixture
def decimal_comma(tmp_path, monkeypatch):
    """Few machines have such a locale installed, so this makes one."""
    characters = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (tmp_path / "map").write_text(f"<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{characters}END CHARMAP\n")
    (tmp_path / "rules").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n')
    # Its status tells of the categories that are left out.
    subprocess.run(["localedef", "-c", "-f", "./map", "-i", "./rules", "./comma"], cwd=tmp_path, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    before = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "comma")
    assert locale.localeconv()["decimal_point"] == ","
    yield
    monkeypatch.undo()
    locale.setlocale(locale.LC_NUMERIC, before)


@pytest.mark.usefixtures("decimal_comma")
@pytest.mark.parametrize("factor", [0.375, -(2**-20), np.inf])
def test_floats_keep_their_values_in_any_locale(factor):
    param = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_MULS)
    param.muls_param.var_attr = factor
    assert ops.Operation(param).forward([torch.ones(1)])[0].item() == factor


def test_names_and_numbers_are_those_of_torch_atb():
    assert len([name for name in ops.__all__ if name.endswith("Param") and name != "Param"]) == 33
    assert (ops.ACL_DT_UNDEFINED, ops.ACL_INT16, ops.ACL_BOOL, ops.ACL_BF16) == (-1, 6, 12, 27)
    assert ops.QuantType.QUANT_INT8 == 2 and ops.ElewiseParam.ElewiseType.ELEWISE_TANH == 20
    assert ops.ReshapeAndCacheParam.QuantType.QUANT_TYPE_UNDEFINED is ops.AllReduceParam.QuantType.QUANT_TYPE_UNQUANT
    assert ops.RelayAttentionParam(expected_kv_head_num=3) == ops.RelayAttentionParam(0, 1, 3)
    assert ops.LinearParallelParam().moe_info.epSize == 1 and ops.LinearParallelParam.MoeInfo().epSize == 0
    assert ops.ReduceScatterParam().backend == "lccl" and ops.RopeParam().rotary_coeff == 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: ops.LinearParam(bias=True),
        lambda: ops.LinearParam(False, transpose_a=True),
        lambda: ops.ConcatParam(0, 1),
        lambda: ops.ConcatParam(0.5),
        lambda: ops.SoftmaxParam(-1),
        lambda: ops.LinearParam(out_data_type=ops.QUANT_INT8),
        lambda: ops.LinearParam(has_bias="False"),
        lambda: ops.Operation(ops.RmsNormParam.NormParam()),
        lambda: ops.Operation(ADD).forward(torch.ones(2, 3)),
    ],
)
def test_a_wrong_argument_is_a_type_error(make):
    with pytest.raises(TypeError):
        make()


def test_a_misspelt_field_is_not_taken():
    with pytest.raises(AttributeError):
        ops.LinearParam().bias = False


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__

    def __dlpack__(self, **options):
        return vars(self)["__dlpack__"](**options)


def test_results_are_of_the_first_tensors_library():
    add, x = ops.Operation(ADD), np.arange(6, dtype=np.float16).reshape(2, 3)
    weight = torch.nn.Parameter(torch.ones(3, dtype=torch.float16))
    for first, kind in ((x, np.ndarray), (torch.from_numpy(x), torch.Tensor), (OnlyDlpack(x), object)):
        (result,) = add.forward([first, weight])
        assert isinstance(result, kind) and np.array_equal(np.from_dlpack(result), x + 1)
    cast = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_CAST, out_tensor_type=ops.ACL_BF16)
    assert torch.equal(torch.from_dlpack(*ops.Operation(cast).forward([x])), torch.from_numpy(x).bfloat16())


@pytest.mark.parametrize("wrap", [lambda array: array, torch.from_numpy, OnlyDlpack])
def test_memory_is_shared(wrap):
    cache = np.zeros((1, 2, 1, 3), np.int8)
    given = wrap(cache)
    (result,) = ops.Operation(CACHING).forward([wrap(np.ones((1, 1, 3), np.int8)), given, int32([1])])
    assert result is given and cache.ravel().tolist() == [0, 0, 0, 1, 1, 1]


def test_strided_tensors_are_read_but_not_updated():
    x = torch.arange(24.0).view(2, 3, 4)
    for view in (x.transpose(0, 2), x[:, ::2, 1:], x[:1].expand(5, 3, 4), x.numpy()[::-1, :, ::-1], x[0, 0, 0]):
        assert np.array_equal(ops.Operation(ADD).forward([view, view])[0], view + view)
    frozen = np.zeros((1, 2, 1, 4), np.float32)
    frozen.flags.writeable = False
    assert np.array_equal(ops.Operation(ADD).forward([frozen, frozen])[0], frozen)
    for cache in (frozen, torch.zeros(1, 2, 1, 8)[..., ::2]):
        with pytest.raises(RuntimeError, match="ReshapeAndCacheOperation: the input 'k_cache' is updated in place"):
            ops.Operation(CACHING).forward([x[:1, :1], cache, int32([0])])


@pytest.mark.parametrize("bad", [None, [1.0], torch.ones(2, dtype=torch.complex64), torch.ones([1] * 9)], ids=type)
def test_what_is_no_usual_tensor_is_named(bad):
    with pytest.raises(ops.OperationError, match="ElewiseOperation: the input 'y'"):
        ops.Operation(ADD).forward([torch.ones(2), bad])


def test_threads_share_an_operation_and_keep_their_own_times():
    graph = ops.Builder("timed")
    graph.mark_output(graph.add_node([graph.add_input("x")] * 2, ADD).get_output(0))
    operation = graph.build()

    def work(calls):
        for size in range(calls):
            x = torch.full((size % 100,), float(calls))
            assert torch.equal(operation.forward([x])[0], 2 * x)
        return ops.Prof.get_prof_stats(), ops.Prof.get_prof_stats().get_run_time_stats("timed")

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        (first, few), (second, many) = (job.result() for job in [one.submit(work, 300), other.submit(work, 1100)])
    assert (len(few), len(many)) == (300, 1000) and min(many) > 0 and first is not second
    assert ops.Prof.get_prof_stats() is ops.Prof.get_prof_stats()
    assert ops.Prof.get_prof_stats().get_run_time_stats("timed") == []


def test_a_small_workspace_grows_and_the_threads_can_change():
    operation, x = ops.Operation(ADD), torch.ones(3000, 100, dtype=torch.bfloat16)
    try:
        ops.set_buffer_size(16)
        ops.set_num_threads(3)
        for rows in (2, 3000, 2):
            assert torch.equal(operation.forward([x[:rows], x[:rows]])[0], 2 * x[:rows])
    finally:
        ops.set_buffer_size(100 << 20)
        ops.set_num_threads(0)


def test_the_reference_and_the_stubs_are_current():
    subprocess.run([sys.executable, ROOT / "scripts/ops_reference.py", "--check"], check=True)


def test_the_example_generates_as_transformers_does(hub_model):
    folder, prompt = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "The capital of France is"
    command = [
        sys.executable,
        ROOT / "examples/ops/llama.py",
        prompt,
        "--model",
        folder,
        "--dtype",
        "float32",
        "-n",
        "12",
    ]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=12, do_sample=False)
    assert text == tokenizer.decode(expected[0]) + "\n"
