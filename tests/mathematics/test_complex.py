"""Complex tensors and Fourier transforms, against NumPy and finite differences."""

import copy
import pickle

import numpy as np
import pytest

import lazulite as lz
from lazulite import fft, nn
from support import Case, assert_same, check, table

PARTS = (3, 4, 2)


def on_parts(name, ours, theirs=None, inputs=(PARTS,), twice=False):
    """A case whose complex operands and result pass as their parts."""

    def op(*parts):
        y = ours(*(lz.view_as_complex(x) if x.shape[-1] == 2 else x for x in parts))
        return lz.view_as_real(y) if y.is_complex() else y

    def reference(*parts):
        y = (theirs or ours)(
            *(x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x for x in parts)
        )
        return np.stack([y.real, y.imag], -1) if np.iscomplexobj(y) else y

    return Case(name, op, reference, inputs, twice)


def written(z, x):
    z = z * 1
    z[1:, ::2] *= 2j
    z[0] = x[0]
    z.imag[2] = 0
    z.T[0] += 1
    return z


def transform(name, **options):
    renamed = {"axes" if name[-1] in "2n" else "axis": options["dim"]} if "dim" in options else {}
    renamed |= {key: x for key, x in options.items() if key != "dim"}
    return on_parts(
        f"{name} {options}",
        lambda z: getattr(fft, name)(z, **options),
        lambda z: getattr(np.fft, name)(z, **renamed),
        [(3, 4) if name.startswith(("r", "ih")) else PARTS],
        twice=True,
    )


FUNCTIONS = "abs angle conj exp expm1 log log1p sqrt sin cos tan tanh square sum prod real imag"
CASES = [
    *(on_parts(name, getattr(lz, name), getattr(np, name)) for name in FUNCTIONS.split()),
    on_parts(
        "arithmetic", lambda z, x: (1j - z) * x / (z + 2) + x / z - z**3, inputs=[PARTS, (4,)]
    ),
    on_parts("powers", lambda z, w: z**w + 2**z + z**0.3, inputs=[PARTS, (4, 2)]),
    on_parts("matmul", lambda z, w: z @ w.conj().T, inputs=[PARTS, PARTS], twice=True),
    on_parts("indexing", lambda z: z[[2, 0], 1:].reshape(3, 2).T[None].mean(1)),
    on_parts("writes", written, inputs=[PARTS, (3, 4)]),
    on_parts("cat", lambda z: lz.cat([z, z.real]), lambda z: np.concatenate([z, z.real])),
    on_parts(
        "einsum", lambda z: lz.einsum("ij,kj->k", z, z), lambda z: np.einsum("ij,kj->k", z, z)
    ),
    on_parts(
        "spread", lambda z: z.norm() + z.std(correction=0), lambda z: np.linalg.norm(z) + z.std()
    ),
    on_parts("vmap", lz.vmap(lambda row: fft.fft(row) * row), lambda z: np.fft.fft(z) * z),
    on_parts(
        "vmap with a number",
        lz.vmap(lambda row: row.sin() * 2j),
        lambda x: np.sin(x) * 2j,
        [(3, 4)],
    ),
    on_parts(
        "eigenvalues",
        lambda a: lz.linalg.eigvals(a).exp().abs().sum(),
        lambda a: abs(np.exp(np.linalg.eigvals(a))).sum(),
        [(4, 4)],
    ),
    *map(transform, ["fft", "ifft2", "rfft", "irfft", "hfft", "ihfft", "rfftn", "irfftn"]),
    transform("fft", n=6, dim=0, norm="ortho"),
    transform("rfft", n=3, norm="forward"),
    transform("irfft2", s=(2, 5), dim=(1, 0)),
    on_parts("inv", lz.linalg.inv, np.linalg.inv, [(3, 3, 2)]),
    on_parts("solve", lz.linalg.solve, np.linalg.solve, [(3, 3, 2), (2, *PARTS)]),
    on_parts("fftshift", fft.fftshift, np.fft.fftshift),
]


@table(CASES)
def test_values_and_gradients(case, interpreter):
    check(case)


def test_frequencies():
    assert_same(fft.fftfreq(5, 0.1, dtype=lz.float64), np.fft.fftfreq(5, 0.1))
    assert_same(fft.rfftfreq(6, dtype=lz.float64), np.fft.rfftfreq(6))


def test_a_spectrogram_has_each_frames_spectrum_and_is_undone(engine):
    x, window = lz.randn(2, 50, dtype=lz.float64), lz.hann_window(16, dtype=lz.float64)
    z = lz.stft(x, 16, 4, window=window, return_complex=True)
    assert_same(z[:, :, 3], np.fft.rfft((x[:, 4:20] * window).numpy()))
    assert_same(lz.istft(z, 16, 4, window=window, length=50), x.numpy())


def test_types_follow_pytorch():
    z = lz.tensor([1 + 2j])
    assert (z.dtype, (z * lz.ones(1).double()).dtype) == (lz.complex64, lz.complex128)
    assert (lz.arange(2) * 1j).tolist() == [0, 1j]
    assert (lz.ones(1) * 1j).dtype is lz.zeros(1, dtype=lz.cfloat).dtype is lz.complex64
    assert (z.item(), repr(z), z.abs().dtype) == (1 + 2j, "tensor([1.+2.j])", lz.float32)
    assert lz.randn(9999, dtype=lz.cfloat).var().item() == pytest.approx(1, abs=0.05)
    assert pickle.loads(pickle.dumps(z)).tolist() == copy.deepcopy(z).tolist() == [1 + 2j]
    assert lz.full((1,), 2j).tolist() == [2j]


def test_views_share_with_the_real_tensor():
    x = lz.zeros(3, 2)
    z = lz.view_as_complex(x)
    for _ in range(12):  # so long a chain of views is merged
        z = z[None][0]
    z[1:][1] = 1 + 2j
    assert x.tolist() == [[0, 0], [0, 0], [1, 2]]


@pytest.mark.parametrize(
    "use",
    [
        lambda z: z.max(),
        lambda z: z > 0,
        lambda z: z.sort(),
        lambda z: z.cosh(),
        lambda z: nn.functional.mse_loss(z, z),
        lambda z: lz.linalg.det(z),
        lambda z: z.sum().backward(),
        lambda z: lz.ones(2, 2).add_(z),
        lambda z: lz.ones(2, 2).__setitem__(0, z[0]),
        lambda z: lz.ones(2, 2).copy_(z),
        lambda z: lz.ones(2).sum(dtype=lz.cfloat),
    ],
)
def test_what_is_not_supported_raises(use):
    with pytest.raises(RuntimeError, match="complex|real loss"):
        use(lz.randn(2, 2, dtype=lz.cfloat, requires_grad=True))


class SpectralLayer(nn.Module):
    def __init__(self):
        self.weight = nn.Parameter(0.1 * lz.rand(3, dtype=lz.cfloat))

    def forward(self, x):
        kept = lz.zeros(len(x), 5, dtype=lz.cfloat)
        kept[:, :3] = lz.einsum("bk,k->bk", fft.rfft(x)[:, :3], self.weight)
        return fft.irfft(kept)


def test_a_complex_parameter_is_trained_and_saved(tmp_path):
    teacher, student, x = SpectralLayer(), SpectralLayer().to(lz.device()), lz.randn(16, 8)
    optimizer, target = lz.optim.SGD(student.parameters(), lr=1), teacher(x).detach()
    for _ in range(30):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(student(x), target)
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 1)
        optimizer.step()
    assert loss < 1e-6
    assert student.weight.grad.dtype is lz.complex64
    lz.save(student.state_dict(), tmp_path / "weights.safetensors")
    teacher.load_state_dict(lz.load(tmp_path / "weights.safetensors"))
    assert teacher.weight.tolist() == copy.deepcopy(student).weight.tolist()


@pytest.mark.parametrize(
    "index",
    [1, (2, 1), np.array([2, 0]), np.array([True, False, True]), np.eye(3, 2, dtype=bool)],
    ids=["row", "element", "rows", "mask", "mask of two axes"],
)
def test_each_kind_of_index_reads_and_writes(index):
    array = np.arange(6.0).reshape(3, 2) * (1 + 2j)
    z = lz.tensor(array)
    given = lz.tensor(index) if isinstance(index, np.ndarray) else index
    assert z[given].tolist() == array[index].tolist()
    z[given], array[index] = z[given] * 1j, array[index] * 1j
    assert z.tolist() == array.tolist()
    with pytest.raises(lz.DTypeError, match="complex"):
        lz.zeros(3, 2)[given] = z[given]
