"""Small PyTorch programs, each of which asserts what PyTorch does.

`test_run.py` runs them under `lazulite run`, and `tests/peers/test_run.py` under PyTorch itself.
Run as a script, this prints the traceback of each one that fails, as JSON.
"""

import copy
import hashlib
import io
import json
import math
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

PROGRAMS = {}

if __name__ in ("__main__", "__mp_main__"):
    import torch
    import torch.nn.functional as F
    from torch import nn

    SERVED = "lazulite" in sys.modules


def program(function):
    PROGRAMS[function.__name__] = function
    return function


@contextmanager
def raises(kinds=(RuntimeError, ValueError, IndexError, TypeError), saying=""):
    try:
        yield
    except kinds as error:
        assert saying in str(error), error
    else:
        raise AssertionError("nothing was raised")


def same(x, expected):
    np.testing.assert_allclose(np.array(x.tolist()), expected, 1e-5, 1e-6, strict=False)
    assert tuple(x.shape) == np.shape(expected)


# Memory that is shared with NumPy


@program
def a_write_to_an_array_reaches_its_tensor():
    for share in (
        torch.from_numpy,
        torch.as_tensor,
        torch.asarray,
        torch.Tensor,
        torch.from_dlpack,
    ):
        array = np.zeros(3, np.float32)
        x = share(array)
        before, tail = x + 1, x[1:]
        array[1] = 5
        same(x, [0, 5, 0])
        same(tail * 2, [10, 0])
        same(before, [1, 1, 1])


@program
def a_last_write_counts_although_the_array_is_gone():
    array = np.zeros(2)
    x = torch.from_numpy(array)
    array += 3
    del array
    same(x, [3, 3])


@program
def a_write_to_a_tensor_reaches_its_array():
    array = np.zeros((2, 3))
    x = torch.from_numpy(array[1])
    x.add_(1)
    x[0] = 7
    x[1:].mul_(2)
    assert array.tolist() == [[0, 0, 0], [7, 2, 2]]


@program
def numpy_gives_the_tensors_own_memory():
    for export in (lambda x: x.numpy(), np.asarray, np.from_dlpack, lambda x: x.detach().numpy()):
        x = torch.ones(2, 2)
        array, column = export(x), export(x[:, 1])
        x.mul_(3)
        assert array.tolist() == [[3, 3], [3, 3]]
        column -= 1
        same(x, [[3, 2], [3, 2]])


@program
def an_array_of_one_row_goes_on_sharing():
    x = torch.zeros(2, 2)
    row = x[1].numpy()
    x[1, 0] = 8
    assert row.tolist() == [8, 0]
    row[1] = 5
    same(x, [[0, 0], [8, 5]])


@program
def copies_stay_apart():
    array = np.zeros((2, 3), np.float32)
    x = torch.from_numpy(array)
    others = [torch.tensor(array), x.clone(), x.double(), x[[0, 1]], copy.deepcopy(x)]
    others += [torch.as_tensor(array, dtype=torch.float64), torch.from_numpy(array.T).contiguous()]
    kept = np.array(x)
    array += 1
    assert all(other.sum() == 0 for other in others)
    for other in others:
        other.fill_(9)
    assert (array == 1).all()
    assert not kept.any()


@program
def an_array_follows_a_parameter_through_its_updates():
    weight = nn.Parameter(torch.ones(2))
    optimizer = torch.optim.SGD([weight], lr=0.5)
    seen = weight.detach().numpy()
    for _ in range(3):
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()
    assert seen.tolist() == [-0.5, -0.5]


@program
def rows_of_a_large_array_are_shared_one_by_one():
    array = np.zeros((4000, 64), np.float32)
    x = torch.from_numpy(array)
    row = x[7]
    array[7, 0] = 1
    x[7, 1] = 2
    row[2] = 3
    x[torch.tensor([7, 8]), 3] = 4
    same(row[:4], [1, 2, 3, 4])
    same(x[torch.tensor([7])][0, :4], [1, 2, 3, 4])
    assert array[7, :4].tolist() == [1, 2, 3, 4]
    assert x.sum() == 14
    weight = torch.ones(64, requires_grad=True)
    x[9] = weight * 2
    x.sum().backward()
    assert (weight.grad[0], array[9, 0]) == (2, 2)


@program
def a_write_between_forward_and_backward_is_seen():
    array, weight = np.ones(2, np.float32), torch.ones(2, requires_grad=True)
    other = torch.ones(2, requires_grad=True)
    for x, write in (
        (torch.from_numpy(array), lambda: array.fill(5)),
        (other, lambda: other.data.fill_(5)),
    ):
        weight.grad, loss = None, (weight * x).sum()
        write()
        loss.backward()
        same(weight.grad, [5, 5])
    loss = (weight * torch.from_numpy(array)[None]).sum()
    array[0] = 1
    same(torch.autograd.grad(loss, weight)[0], [1, 5])
    x = torch.from_numpy(array)
    same(torch.autograd.grad(x.mul_(2 * weight).sum(), weight)[0], [2, 10])


@program
def a_write_that_no_gradient_reads_is_harmless():
    weight, array = torch.ones(2, requires_grad=True), np.ones(2, np.float32)
    for step in range(3):
        array[:] = step
        unused = (weight * weight).sum()
        weight.data.clamp_(max=0.5)
        (weight * torch.from_numpy(array)).sum().backward()
    same(weight.grad, [3, 3])
    assert unused == 0.5


@program
def numpys_functions_give_tensors_back():
    assert isinstance(np.exp(torch.ones(2)), torch.Tensor)


# Tensors


@program
def shapes_types_and_devices_print_and_compare_as_pytorchs():
    x = torch.ones(2, 3)
    assert (str(x.shape), str(x.size()[1:])) == ("torch.Size([2, 3])", "torch.Size([3])")
    assert (str(x.dtype), x.type()) == ("torch.float32", "torch.FloatTensor")
    assert str(type(x)) == "<class 'torch.Tensor'>"
    assert str(type(nn.Parameter(x))) == "<class 'torch.nn.parameter.Parameter'>"
    assert (x.device == "cpu") is False
    assert torch.device("cuda").type == "cuda"
    assert torch.__version__ >= "2.8"


@program
def what_pytorch_refuses_of_a_tensor_is_refused():
    x = torch.ones(2, 3)
    for refused in (lambda: x.T.view(-1), lambda: x[::-1]):
        with raises():
            refused()
    same(x.flip(0).T.reshape(-1), [1] * 6)
    same(x.T.diagonal(), [1, 1])


@program
def a_list_of_lists_has_an_index_for_each_dimension():
    x = torch.arange(6).view(2, 3)
    same(x[[[0, 1], [2, 0]]], [2, 3])
    same(x[[1, 0]], [[3, 4, 5], [0, 1, 2]])


@program
def tensors_of_one_element_count_as_numbers_in_a_list():
    same(torch.tensor([torch.ones(1), torch.zeros(1, 1), 2.0]), [1, 0, 2])


@program
def softmax_chooses_a_dimension():
    same(F.softmax(torch.zeros(4, 2))[0], [0.5, 0.5])
    same(nn.LogSoftmax()(torch.zeros(1, 2, 3))[0, 0], [0, 0, 0])


@program
def bytes_are_a_mask():
    same(torch.arange(3)[torch.tensor([1, 0, 1], dtype=torch.uint8)], [0, 2])


@program
def a_shape_changes_in_place_without_parting_from_its_memory():
    array = np.zeros((2, 3))
    x = torch.from_numpy(array)
    row = x[1]
    x.t_().unsqueeze_(0)[0, 0] = 1
    row.add_(2)
    assert array.tolist() == [[1, 0, 0], [3, 2, 2]]
    same(x, [array.T])


@program
def a_variable_is_a_new_leaf():
    from torch.autograd import Variable

    x = Variable(torch.ones(2, requires_grad=True) * 2, requires_grad=True)
    assert x.is_leaf
    assert isinstance(torch.ones(1), Variable)


# Losses and gradients


@program
def losses_broadcast():
    column, row = torch.tensor([[1.0], [2.0]]), torch.tensor([1.0, 2.0])
    same(F.mse_loss(column, row), 0.5)
    same(nn.L1Loss(reduction="none")(row, column), [[0, 1], [1, 0]])
    same(F.smooth_l1_loss(column, row), 0.25)
    assert F.mse_loss(row, row.double()).dtype == torch.float64
    with raises():
        F.binary_cross_entropy(column / 4, row / 4)


@program
def labels_are_int64_vectors():
    scores, labels = torch.zeros(2, 3), torch.tensor([0, 1])
    for refused in (labels.int(), labels[:, None], F.one_hot(labels, 3)):
        with raises():
            F.cross_entropy(scores, refused).item()


@program
def a_branch_not_taken_can_spoil_a_gradient():
    for function in (torch.sqrt, torch.log, torch.rsqrt, lambda x: 1 / x, lambda x: x**0.5):
        x = torch.tensor([0.0, 1.0], requires_grad=True)
        torch.where(x > 0, function(x), 0).sum().backward()
        assert x.grad.isnan().tolist() == [True, False]
    x = torch.zeros(2, requires_grad=True)
    (x.norm() + x.std()).backward()
    same(x.grad, [0, 0])


@program
def steep_functions_have_second_derivatives():
    x, y = torch.tensor([4.0], requires_grad=True), torch.tensor([[2.0], [1.0]], requires_grad=True)
    (slope,) = torch.autograd.grad((x.sqrt() / y).sum(), x, create_graph=True)
    slope.backward()
    same(slope, [0.375])
    same(x.grad, [-1.5 / 32])
    same(y.grad, [[-1 / 16], [-1 / 4]])


@program
def a_nan_is_no_probability():
    with raises():
        F.binary_cross_entropy(torch.tensor([math.nan]), torch.ones(1)).item()


# Models


@program
def layers_in_a_plain_list_are_not_found():
    model = nn.Linear(1, 1)
    model.hidden, model.named = [nn.Dropout(), nn.Linear(1, 1)], {"w": nn.Parameter(torch.ones(1))}
    assert list(model.eval().double().state_dict()) == ["weight", "bias"]
    assert (len(list(model.parameters())), list(model.children())) == (2, [])
    assert model.hidden[0].training
    assert model.hidden[1].weight.dtype == torch.float32


@program
def forward_gets_an_array_as_it_is():
    assert type(nn.Identity()(np.ones(2))) is np.ndarray
    for layer, shape in ((nn.Linear(2, 1), (2,)), (nn.Conv1d(1, 1, 1), (1, 2))):
        with raises():
            layer(torch.ones(shape, dtype=torch.float64))


@program
def a_subclass_applies_its_own_activation():
    class Doubled(nn.Linear):
        def __init__(self):
            super().__init__(1, 1, bias=False)
            self.activation = lambda x: 2 * x

        def forward(self, x):
            return self.activation(super().forward(x))

    layer = Doubled()
    same(layer(torch.ones(1)) / layer.weight[0], [2])


@program
def what_pytorch_refuses_of_a_layer_is_refused():
    x = torch.ones(2, 1, 4)
    with raises():
        nn.BatchNorm1d(3)(torch.ones(1, 3))
    with raises():
        nn.MultiheadAttention(4, 2)(x, x, x, is_causal=True)


@program
def attention_to_nothing_is_nan():
    x, hidden = torch.ones(2, 2, 4), torch.tensor([[True, True], [False, True]])
    out, weights = nn.MultiheadAttention(4, 2, batch_first=True)(x, x, x, hidden)
    assert weights.isnan().all(2).tolist() == out.isnan().all(2).tolist() == [[1, 1], [0, 0]]


@program
def a_schedules_state_leaves_the_optimizer_alone():
    def made():
        optimizer = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=1.0)
        return optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

    (_, old), (optimizer, new) = made(), made()
    old.step()
    new.load_state_dict(old.state_dict())
    assert (optimizer.param_groups[0]["lr"], new.get_last_lr()) == (1, [0.5])


@program
def a_pruning_method_of_ones_own_is_given_what_is_left():
    from torch.nn.utils import prune

    class First(prune.BasePruningMethod):
        PRUNING_TYPE = "unstructured"

        def compute_mask(self, t, default_mask):
            mask = default_mask.clone()
            mask.view(-1)[0] = 0
            return mask

    class Column(prune.BasePruningMethod):
        PRUNING_TYPE, dim = "structured", 1

        def compute_mask(self, t, default_mask):
            return default_mask * (torch.arange(t.shape[1]) > 0)

    layer = nn.Linear(4, 2)
    layer.weight.data = torch.arange(8.0, 0, -1).view(2, 4)
    for method in (First, Column, Column, First):
        method.apply(layer, "weight")
    same(layer.weight, [[0, 0, 0, 5], [0, 0, 2, 1]])
    prune.L1Unstructured.apply(layer, "weight", amount=1)
    prune.global_unstructured([(layer, "weight")], First)
    same(layer.weight, [[0, 0, 0, 0], [0, 0, 2, 0]])


# What cannot change a result


@program
def wrappers_change_only_the_names():
    layer, x = nn.Linear(2, 1), torch.ones(2)
    compiled, parallel = torch.compile(layer, backend="eager"), nn.DataParallel(layer)
    assert list(compiled.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert list(parallel.state_dict()) == ["module.weight", "module.bias"]
    assert compiled(x) == parallel(x) == torch.jit.script(layer)(x) == layer(x)
    assert (compiled.in_features, compiled.eval().training, layer.training) == (2, False, False)
    compiled.note = 1
    assert copy.deepcopy(compiled).note == layer.note == 1


@program
def settings_are_accepted():
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.set_float32_matmul_precision("highest")
    torch.cuda.empty_cache()
    assert torch.backends.cudnn.benchmark
    exec("torch.fx.wrap('len')", {"torch": torch})  # PyTorch wants it at a module's top level
    assert not (torch.jit.is_scripting() or torch.distributed.is_initialized())
    assert torch.accelerator.is_available() == torch.cuda.is_available()
    assert not hasattr(torch, "npu")
    assert not hasattr(torch, "fit")
    with raises(ImportError):
        import torch._six as _  # noqa: F401


@program
def a_scaler_scales_skips_and_grows():
    weight = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.25)
    autocast = torch.autocast("cpu", dtype=torch.bfloat16)
    scaler, seen = torch.amp.GradScaler("cpu", init_scale=4.0, growth_interval=2), []
    for factor in (1.0, math.inf, 1.0, 1.0):
        optimizer.zero_grad()
        with autocast:
            assert torch.is_autocast_enabled("cpu")
            loss = (weight * factor).sum()
        scaler.scale(loss).backward()
        grad = weight.grad.item()
        scaler.step(optimizer)
        scaler.update()
        seen.append((grad, weight.item(), scaler.get_scale()))
    assert seen == [(4, 0.75, 4), (math.inf, 0.75, 2), (2, 0.5, 2), (2, 0.25, 4)]


@program
def lists_of_tensors_are_updated_at_once():
    tensors = [torch.ones(1), torch.ones(2)]
    torch._foreach_add_(tensors, torch._foreach_mul(tensors, [2, 3]), alpha=2)
    torch._foreach_addcmul_(tensors, tensors, tensors, [1, -1])
    assert [x.tolist() for x in tensors] == [[30], [-42, -42]]


@program
def what_is_lacking_raises_only_when_used():
    from torch.ao.nn.quantized import Linear
    from torch.ao.quantization import quantize_dynamic

    class Mine(Linear):
        def forward(self, x: torch.sparse.Tensor | None) -> None: ...

    assert not isinstance(nn.ReLU(), Linear)
    uses = (lambda: Mine(1, 1), lambda: quantize_dynamic(nn.ReLU()), torch.ones(1).to_sparse)
    for use in uses if SERVED else ():
        with raises(NotImplementedError, "lazulite lacks torch."):
            use()


@program
def an_operator_can_be_probed_for_its_arguments():
    operator = torch.ops.aten.scaled_dot_product_attention.default
    schema = getattr(operator, "_schema", None)
    assert schema is None or "enable_gqa" in [argument.name for argument in schema.arguments]


@program
def a_captured_step_trains_as_the_plain_one_does():
    array = np.ones((4, 2), np.float32)
    models = [model := nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)), copy.deepcopy(model)]

    def step(model, optimizer, x):
        optimizer.zero_grad()
        F.cross_entropy(model(x), torch.arange(4) % 3).backward()
        optimizer.step()

    steps = [step, sys.modules["lazulite"].capture(step) if SERVED else step]
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in models]
    x = torch.from_numpy(array)
    for i in range(5):
        array[:] = np.random.default_rng(i).standard_normal(array.shape)
        for take, model, optimizer in zip(steps, models, optimizers, strict=True):
            take(model, optimizer, x)
    same(models[1][0].weight, models[0][0].weight.tolist())


# Data


class Counting:
    reads = 0

    def __len__(self):
        return 2

    def __getitem__(self, index):
        self.reads += 1
        return index, "name"


@program
def a_loader_gives_lists_from_workers_that_are_processes():
    from torch.utils.data import DataLoader, TensorDataset

    x, data = torch.arange(2), Counting()
    assert [type(batch) for batch in DataLoader(TensorDataset(x, x), 2)] == [list]
    same(next(iter(DataLoader((x, x + 2), 2))), [[0, 1], [2, 3]])
    (batch,) = DataLoader(data, 2, num_workers=1)
    assert (type(batch), batch[1], data.reads) == (list, ("name", "name"), 0)


# Files and processes


def saved(obj):
    file = io.BytesIO()
    torch.save(obj, file)
    file.seek(0)
    return file


@program
def a_checkpoint_comes_back_as_it_was():
    loss = (torch.ones(2, requires_grad=True) * 2).sum()
    state = {
        "loss": loss,
        "view": torch.arange(6).view(2, 3).T,
        "shape": loss.shape,
        "n": (1, None),
    }
    found = torch.load(saved(state), map_location="cpu")
    assert (found["loss"].item(), found["loss"].requires_grad, found["n"]) == (4, True, (1, None))
    same(found["view"], [[0, 3], [1, 4], [2, 5]])


@program
def a_whole_model_is_loaded_only_on_trust():
    model, x = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).eval(), torch.ones(1, 2)
    with raises(Exception):
        torch.load(saved(model))
    with torch.serialization.safe_globals([nn.Sequential, nn.Linear, nn.BatchNorm1d]):
        trusted = torch.load(saved(model))
        with raises(pickle.UnpicklingError):
            torch.load(saved([model, subprocess.run]))
    for found in (trusted, torch.load(saved(model), weights_only=False)):
        assert torch.equal(found(x), model(x))
        assert isinstance(found[0].weight, nn.Parameter)


@program
def names_are_looked_up_in_a_module_dict():
    from torchvision import models

    assert "resnet18" in [name for name in models.__dict__ if callable(models.__dict__[name])]
    assert torch.optim.__dict__["Adagrad"] is torch.optim.Adagrad
    assert vars(nn)["PReLU"] is nn.PReLU


@program
def older_names_work():
    class Sign(torch.autograd.function.InplaceFunction):
        @staticmethod
        def forward(ctx, x):
            return x.sign()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, grad):
            return grad

    x = torch.tensor([-2.0, 3.0], requires_grad=True)
    F.mse_loss(Sign.apply(x), torch.zeros(2), reduction="elementwise_mean").backward()
    assert x.grad.tolist() == [-1, 1]


def loss_in_a_worker(x):
    return "lazulite" in sys.modules, F.mse_loss(x[:, None], x).item()


@program
def workers_get_the_same_torch():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.apply(loss_in_a_worker, (torch.arange(2.0),))
    assert found == (SERVED, 0.5)
    code = "import sys, torch.nn; print('lazulite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(SERVED)


def train_in_a_worker(rank, model, table, row):
    optimizer, own = torch.optim.SGD(model.parameters(), lr=0.5), copy.deepcopy(model)
    own.weight.sum().backward()
    model.weight._grad = own.weight.grad
    optimizer.step()
    table[0, 1] += 1
    row.add_(2)
    assert model.weight.is_shared()
    assert not own.weight.is_shared()


@program
def workers_write_to_shared_memory():
    model, table = nn.Linear(2, 1).share_memory(), torch.zeros(2, 2).share_memory_()
    nn.init.ones_(model.weight)
    for method in {"fork", "spawn"}.intersection(multiprocessing.get_all_start_methods()):
        before = model.weight.detach().clone()
        table.zero_()
        torch.multiprocessing.start_processes(
            train_in_a_worker, (model, table, table[1]), start_method=method
        )
        same(before - model.weight, [[0.5, 0.5]])
        same(table, [[0, 1], [2, 2]])
    pickle.loads(pickle.dumps(table)).zero_()
    assert table.sum() == 5


@program
def a_group_of_one_process_changes_only_the_names():
    import torch.distributed as dist

    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, momentum=None))
    x, plain = torch.arange(8.0).view(4, 2), copy.deepcopy(model)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model))
    same(synced(x), plain(x).tolist())
    same(synced[1].running_var, plain[1].running_var.tolist())
    assert isinstance(synced[1], nn.SyncBatchNorm)
    with raises():
        dist.get_rank()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group("gloo", Path(folder, "store").as_uri(), rank=0, world_size=1)
        wrapped, parts = nn.parallel.DistributedDataParallel(model), [torch.zeros(4, 2)]
        same(wrapped(x), plain(x).tolist())
        dist.all_reduce(x, op=dist.ReduceOp.SUM, async_op=True).wait()
        dist.all_gather(parts, x)
        assert (dist.get_rank(), dist.get_world_size(), parts[0].sum()) == (0, 1, 28)
        dist.destroy_process_group()
    state = wrapped.state_dict()
    nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
    assert list(state) == list(plain.state_dict())
    if SERVED:
        with raises(NotImplementedError, "several processes"):
            dist.init_process_group("gloo", rank=0, world_size=2)


@program
def addresses_show_what_shares_memory():
    x = torch.arange(6.0).view(2, 3)
    assert x.data_ptr() == x.T.data_ptr() == nn.Parameter(x).data_ptr() != x[1].data_ptr()
    assert x.untyped_storage().data_ptr() == x[1].untyped_storage().data_ptr()
    others = [x.clone(), x + 0]
    assert len({y.data_ptr() for y in (x, x.detach(), *others)}) == 3


@program
def rarer_spellings_work():
    x = torch.tensor([[1.0, -2.0], [3.0, 4.0]])
    same(x.clone().apply_(lambda v: v * v), [[1, 4], [9, 16]])
    same(x.T.put(torch.tensor([1, 1]), torch.ones(2), accumulate=True), [[1, 5], [-2, 4]])
    same(x.prelu(torch.tensor([0.5])).resize_as(torch.zeros(4)), [1, -1, 3, 4])
    product = (x @ x).numpy()
    for found in (x.addmm(2, 3, x, x), x.clone().addmm_(2, 3, x, x), torch.addmm(2, x, 3, x, x)):
        same(found, 2 * x.numpy() + 3 * product)
    same(torch.addmm(2, x, x, x) - x.addmm(3, x, x), -x.numpy())
    same(torch.vander(x[1], 3), [[9, 3, 1], [16, 4, 1]])
    same(torch.norm_except_dim(x, 1, 1), [[4, 6]])
    same(torch._weight_norm(x, torch.ones(2, 1))[1], [0.6, 0.8])
    same(torch.chain_matmul(x, x, x), (x @ x @ x).tolist())
    same(torch.constant_pad_nd(x[0], (1, 0), 7), [7, 1, -2])
    same(torch.embedding(x, torch.tensor([1])), [[3, 4]])
    same(torch.batch_norm(x, None, x[0], None, None, True, 0.1, 1e-12, False), [[0, -3], [2, -1]])
    same(F.log_softmax(x, 1, _stacklevel=5), x.log_softmax(1).tolist())
    same(F.softmin(x, 0, 3, torch.float64), (-x).softmax(0).tolist())
    same(torch.cond(x.sum() > 9, lambda a: a + 1, lambda a: a - 1, (x,))[0], [0, -3])
    same(torch._VF.relu(x) - torch._C._nn.leaky_relu(x, 0.5), [[0, 1], [0, 0]])
    first, second = nn.modules.transformer._get_clones(nn.Linear(1, 1), 2)
    assert first.weight is not second.weight
    assert torch.dropout(x, p=0.5, train=False).equal(x)
    assert F.max_pool1d_with_indices(x[None], 2)[1].tolist() == [[[0], [1]]]
    assert isinstance(nn.LazyLinear(2).weight, nn.UninitializedParameter)
    with torch.autograd.profiler.profile(enabled=False) as profile:
        assert profile is None


@program
def boxes_are_compared_and_suppressed():
    from torchvision import ops

    boxes = ops.box_convert(
        torch.tensor([[1.0, 1, 2, 2], [2, 1, 2, 2], [9, 9, 2, 2]]), "cxcywh", "xyxy"
    )
    same(ops.box_convert(boxes, "xyxy", "xywh")[1], [1, 0, 2, 2])
    same(ops.box_iou(boxes[:1], boxes), [[1, 1 / 3, 0]])
    same(ops.generalized_box_iou(boxes[:1], boxes), [[1, 1 / 3, -0.92]])
    same(ops.clip_boxes_to_image(boxes, (9, 5))[2], [5, 8, 5, 9])
    scores = torch.tensor([0.1, 0.5, 0.3])
    same(ops.nms(boxes, scores, 0.3), [1, 2])
    same(ops.batched_nms(boxes, scores, torch.arange(3), 0.3), [1, 2, 0])
    losses = ops.sigmoid_focal_loss(torch.full((2,), math.log(3)), torch.tensor([1.0, 0.0]))
    same(losses, [0.25 / 16 * math.log(4 / 3), 0.75 * 9 / 16 * math.log(4)])
    rows = ops.StochasticDepth(0.5, "row")(torch.ones(64, 3))
    assert set(rows.sum(1).tolist()) == {0, 6}


@program
def files_are_fetched_once_checked_and_unpacked():
    from torchvision.datasets import utils

    content = saved({"w": torch.ones(1)}).read()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        good = folder / f"m-{hashlib.sha256(content).hexdigest()[:8]}.pth"
        for path in (good, bad := folder / "m-00000000.pth"):
            path.write_bytes(content)
        torch.hub.set_dir(folder / "hub")
        with raises((OSError, RuntimeError)):
            torch.hub.load_state_dict_from_url(bad.as_uri(), check_hash=True)
        for _ in range(2):
            same(torch.hub.load_state_dict_from_url(good.as_uri(), check_hash=True)["w"], [1])
            good.unlink(missing_ok=True)
        assert os.listdir(folder / "hub" / "checkpoints") == [good.name]
        with zipfile.ZipFile(folder / "set.zip", "w") as archive:
            archive.writestr("a/b.txt", "text")
        utils.extract_archive(folder / "set.zip", folder / "out")
        assert utils.list_dir(folder / "out") == ["a"]
        assert utils.check_integrity(folder / "out/a/b.txt", hashlib.md5(b"text").hexdigest())


# Habits that working programs depend on


@program
def an_optimizers_lr_is_an_attribute_like_any_other():
    w = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([w], 0.25)
    assert not hasattr(optimizer, "lr")
    optimizer.lr = 100
    w.sum().backward()
    optimizer.step()
    same(w, [0.75])
    assert optimizer.lr == 100


@program
def a_parameter_that_is_listed_twice_is_updated_twice():
    for make, twice, once in (
        (lambda params: torch.optim.SGD(params, 1, momentum=0.5), -5.25, -2.5),
        (lambda params: torch.optim.Adam(params, 1), -4, -2),
    ):
        shared, own = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        optimizer = make([shared, own, shared])
        for _ in range(2):
            optimizer.zero_grad()
            (shared + own).backward()
            optimizer.step()
        same(torch.stack([shared, own]), [twice, once])


@program
def a_copied_model_has_no_gradients():
    layer = nn.Linear(2, 2)
    layer(torch.ones(2)).sum().backward()
    assert copy.deepcopy(layer).weight.grad is None


@program
def gradients_are_zeroed_in_their_own_memory():
    layer, flat = nn.Linear(1, 2), torch.ones(4)
    layer.weight.grad, layer.bias.grad = flat[:2].view(2, 1), flat[2:]
    layer.zero_grad(set_to_none=False)
    same(flat, [0, 0, 0, 0])
    layer(torch.tensor([3.0])).sum().backward()
    same(flat, [3, 3, 1, 1])


@program
def a_layer_can_be_hidden_from_its_owner():
    model = nn.Linear(1, 1)
    model.__dict__["average"] = nn.Linear(1, 1)
    object.__setattr__(model, "scale", nn.Parameter(torch.ones(1)))
    for each in (model, copy.deepcopy(model)):
        assert list(each.state_dict()) == ["weight", "bias"]
        assert each.eval().average.training
        assert not each._modules
    model.head = head = nn.Linear(1, 1)
    del model.head
    model.__dict__["head"] = head
    assert not list(model.children())


@program
def converting_a_module_leaves_the_tensor_that_was_its_buffer():
    weight = torch.ones(2)
    loss = nn.CrossEntropyLoss(weight).double()
    assert (weight.dtype, loss.state_dict()["weight"].dtype) == (torch.float32, torch.float64)


@program
def a_subclass_of_parameter_is_made_in_its_new():
    class Tagged(nn.Parameter):
        def __new__(cls, data, tag):
            new = super().__new__(cls, 2 * data)
            new.tag = tag
            return new

    param = Tagged(torch.ones(1), 0)
    same(param, [2])
    assert param.requires_grad and param.tag == 0


@program
def layers_are_found_by_their_private_bases():
    pooling, padding = nn.modules.pooling, nn.modules.padding
    kinds = {
        nn.modules.dropout._DropoutNd: nn.Dropout2d(),
        pooling._MaxPoolNd: nn.MaxPool1d(2),
        pooling._AvgPoolNd: nn.AvgPool2d(2),
        pooling._AdaptiveAvgPoolNd: nn.AdaptiveAvgPool2d(1),
        padding._ConstantPadNd: nn.ZeroPad2d(1),
        padding._ReflectionPadNd: nn.ReflectionPad1d(1),
    }
    for kind, layer in kinds.items():
        assert [each for each in kinds.values() if isinstance(each, kind)] == [layer]


@program
def attention_reads_the_weights_of_its_projection_and_does_not_call_it():
    layer, x, calls = nn.MultiheadAttention(2, 1), torch.ones(3, 2), []
    layer.out_proj.register_forward_hook(lambda *args: calls.append(args))
    layer(x, x, x)
    assert not calls


@program
def an_encoder_gives_zeros_for_padding_in_inference():
    x, at_the_end = torch.randn(2, 3, 4), torch.tensor([[False, False, True], [False] * 3])
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    tracked = encoder(x, src_key_padding_mask=at_the_end)
    assert tracked[0, 2].any()
    with torch.no_grad():
        expected = tracked * ~at_the_end[..., None]
        assert torch.allclose(encoder(x, src_key_padding_mask=at_the_end), expected, atol=1e-5)
        assert encoder(x, src_key_padding_mask=at_the_end.flip(1)).any(-1).all()


@program
def a_failed_factorization_is_caught_at_its_call():
    linalg, zeros = torch.linalg, torch.zeros(2, 2)
    for function in (linalg.cholesky, torch.inverse, linalg.lu_factor):
        with raises(RuntimeError):
            function(zeros)
    with raises(linalg.LinAlgError):
        linalg.solve(zeros, torch.ones(2))
    with raises(linalg.LinAlgError):
        linalg.svd(zeros * math.nan)
    same(linalg.cholesky(zeros + 4 * torch.eye(2)), [[2, 0], [0, 2]])
    same(torch.vmap(torch.inverse)(2 * torch.ones(3, 1, 1)), [[[0.5]]] * 3)


@program
def a_reentrant_checkpoint_has_a_gradient_only_if_an_input_needs_one():
    from torch.utils.checkpoint import checkpoint

    layer, x = nn.Linear(1, 1), torch.ones(1)
    assert not checkpoint(layer, x, use_reentrant=True).requires_grad
    assert checkpoint(layer, x, use_reentrant=False).requires_grad


@program
def the_indices_of_subsets_are_joined_by_adding():
    from torch.utils.data import Subset, default_collate, random_split

    first, second = random_split(range(4), [2, 2])
    assert sorted(first.indices + second.indices) == [0, 1, 2, 3]
    chosen = [3]
    subset = Subset(range(4), chosen)
    chosen.append(0)
    assert list(subset) == [3, 0]
    assert default_collate([1, 2.5]).dtype == torch.float32


@program
def a_setting_reads_back():
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(mode=False)
    assert not torch.are_deterministic_algorithms_enabled()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    failures = {}
    for name, function in PROGRAMS.items():
        try:
            function()
        except Exception:
            failures[name] = traceback.format_exc()
    print(json.dumps(failures))
