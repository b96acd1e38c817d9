"""What code written for PyTorch does with modules: its private dicts, overrides and hooks."""

import copy
import pickle
from collections import OrderedDict
from contextlib import nullcontext

import pytest

import lazulite as lz
from lazulite import nn

pytestmark = pytest.mark.usefixtures("interpreter")


def ones(*sizes, **options):
    return nn.Linear(*sizes, **options).initialize(nn.init.ones_)


def test_modules_is_a_live_dict():
    model = nn.Sequential(ones(1, 1), lz.relu, nn.Identity())
    assert list(model._modules) == ["0", "1", "2"]
    model._modules["2"] = ones(1, 2)
    model._modules["last"] = ones(2, 1)
    assert model(lz.ones(1)).tolist() == [2]
    assert next(reversed(model._modules.values())) is model.last is model[-1]
    assert model._modules.popitem()[0] == "last"
    del model._modules["1"]
    assert list(model.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    model._modules = OrderedDict(reversed(model._modules.items()))
    assert [layer.out_features for layer in model] == [2, 1]


def test_parameters_may_be_given_computed_tensors():
    layer = ones(2, 1)
    fast = copy.copy(layer)
    fast._parameters = fast._parameters.copy()
    fast._parameters["weight"] = layer.weight * 3
    fast(lz.ones(2)).sum().backward()
    assert layer.weight.grad.tolist() == [[3, 3]]
    assert [p.tolist() for p in fast.parameters()] == [[[3, 3]], [0]]
    assert isinstance(layer.weight, nn.Parameter)


def test_buffers_and_empty_places():
    module = nn.Module()
    module.register_parameter("scale", None)
    module.register_buffer("cache", lz.ones(1), persistent=False)
    module.count = nn.Buffer(lz.zeros(()))
    module._buffers["cache"] = lz.ones(2)
    assert (dict(module._parameters), list(module._buffers)) == (
        {"scale": None},
        ["cache", "count"],
    )
    assert list(module.state_dict()) == ["count"]
    module._non_persistent_buffers_set.discard("cache")
    module.count = nn.Parameter(lz.ones(()))
    assert list(module.state_dict()) == ["count", "cache"]
    assert module.get_buffer("cache").shape == (2,)
    del module.cache
    module.cache = lz.ones(1)
    assert list(module.buffers()) == []


def test_parts_by_path():
    model = nn.Sequential(nn.Sequential(ones(1, 1)))
    model.set_submodule("0.0", new := ones(1, 3), strict=True)
    assert model.get_parameter("0.0.weight") is new.weight
    with pytest.raises(AttributeError, match="no buffer at '0.0.weight'"):
        model.get_buffer("0.0.weight")


class Renamed(nn.Module):
    _version = 2

    def __init__(self):
        super().__init__()
        self.dense, self.scale, self.note = ones(1, 1), nn.Parameter(lz.ones(())), "new"

    def get_extra_state(self):
        return self.note

    def set_extra_state(self, state):
        self.note = state

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version", 1) < 2:
            state[prefix + "dense.weight"] = state.pop(prefix + "w")
        super()._load_from_state_dict(state, prefix, metadata, *rest)
        self.seen = self.scale.item()


def test_an_override_renames_keys_and_sees_the_new_values():
    model = nn.Sequential(Renamed())
    model.load_state_dict(model.state_dict())
    old = {"0.w": lz.full((1, 1), 5.0), "0.dense.bias": lz.ones(1), "0.scale": lz.tensor(7.0)}
    with pytest.raises(RuntimeError, match="0._extra_state: missing"):
        model.load_state_dict(old)
    assert (model[0].dense.weight.item(), model[0].scale.item()) == (1, 1)
    model.load_state_dict(old | {"0._extra_state": "old"})
    assert (model[0].dense.weight.item(), model[0].seen, model[0].note) == (5, 7, "old")


def test_state_dict_hooks_are_copied_with_the_module():
    layer = ones(1, 1)
    layer.register_state_dict_post_hook(lambda m, state, prefix, _: state.__delitem__("bias"))
    layer._register_load_state_dict_pre_hook(lambda state, *_: state.pop("junk") and None)
    layer.register_load_state_dict_post_hook(lambda m, keys: keys.missing_keys.remove("bias"))
    twin = copy.deepcopy(layer)
    assert twin.load_state_dict({**twin.state_dict(), "junk": 1}) == ([], [])


def test_assigning_keeps_the_saved_type():
    layer = ones(1, 1)
    layer.load_state_dict(ones(1, 1).double().state_dict(), assign=True)
    assert (layer.weight.dtype, layer.weight.requires_grad) == (lz.float64, True)


def test_old_batch_norm_weights_have_no_count():
    state = dict(nn.BatchNorm1d(2).state_dict())
    del state["num_batches_tracked"]
    assert nn.BatchNorm1d(2).load_state_dict(state) == ([], [])


def test_conversion_goes_through_apply():
    class Cached(nn.Module):
        table = lz.ones(1)

        def _apply(self, fn):
            self.table = fn(self.table)
            return super()._apply(fn)

    model = nn.Sequential(Cached(), ones(1, 1)).half()
    assert model[0].table.dtype is model[1].weight.dtype is lz.float16


def test_a_subclass_may_assign_the_sizes():
    layer = nn.Conv2d(2, 3, 1)
    layer.in_channels = 5
    assert (layer.in_channels, nn.Conv2d(2, 3, 1).in_channels) == (5, 2)


@pytest.mark.parametrize("tracked", [False, True])
def test_backward_hooks(tracked):
    layer, seen = ones(2, 1), []

    def hook(module, grad_input, grad_output):
        seen.append([g if g is None else g.tolist() for g in (*grad_input, *grad_output)])
        return (grad_input[0] + 1,) if tracked else None

    layer.register_full_backward_pre_hook(lambda module, grads: (2 * grads[0],))
    with layer.register_full_backward_hook(hook):
        x = lz.ones(2, requires_grad=tracked)
        (3 * layer(x)).sum().backward()
    assert seen == [[[6, 6] if tracked else None, [6]]]
    assert layer.weight.grad.tolist() == [[6, 6]]
    assert not tracked or x.grad.tolist() == [7, 7]
    assert (len(layer._backward_hooks), len(layer._backward_pre_hooks)) == (0, 1)


def test_a_hook_may_run_after_an_error_which_can_be_pickled():
    model, seen = nn.Sequential(ones(2, 1)), []
    model[0].register_forward_hook(lambda m, args, out: seen.append(out), always_call=True)
    with pytest.raises(lz.ShapeError, match=r"in: Sequential.0, Linear\(2, 1\)") as caught:
        model(lz.ones(3))
    assert seen == [None]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_layers_call_the_methods_that_subclasses_override():
    class Doubled(nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, 2 * weight, None)

    class Off(nn.LayerNorm):
        def reset_parameters(self):
            nn.init.zeros_(self.weight)

    class Plain(nn.TransformerEncoderLayer):
        def _sa_block(self, x, attn_mask, key_padding_mask, is_causal=False):
            return x

        def _ff_block(self, x):
            return 0 * x

    x = lz.tensor([[1.0, -1]])
    assert Doubled(1, kernel_size=1).initialize(nn.init.ones_)(x).tolist() == [[2, -2]]
    assert Off(2)(x).tolist() == Off()(x).tolist() == [[0, 0]]
    assert Plain(2, 1, norm_first=True)(x)[0].tolist() == pytest.approx([2, -2], rel=1e-4)
    assert [len(weights) for weights in nn.GRU(1, 1, 2, bias=False).all_weights] == [2, 2]


@pytest.mark.parametrize("strict", [False, True])
def test_what_changes_when_a_program_must_get_pytorchs_results(strict, monkeypatch):
    monkeypatch.setattr("lazulite.core.strictness._strict", strict)
    model, seen = nn.Module(), []
    model.head = None
    model.body, model.head = ones(1, 1), ones(1, 1)
    assert list(model._modules) == (["body", "head"] if strict else ["head", "body"])

    group = {"params": model.parameters()}
    opt = lz.optim.SGD([group], lr=1)
    assert (opt.param_groups[0] is group) == strict
    schedule = lz.optim.lr_scheduler.ExponentialLR(opt, 0.5)
    state = schedule.state_dict()
    opt.lr = 3
    assert schedule.get_last_lr() == [1 if strict else 3]
    schedule.load_state_dict(state)
    assert opt.lr == (3 if strict else 1)

    model.head.register_backward_hook(lambda module, inputs, outputs: seen.append(inputs))
    model.head(model.body(lz.ones(1))).backward()
    with pytest.raises(RuntimeError, match="register_full") if strict else nullcontext():
        assert seen[0][0].tolist() == [1]
