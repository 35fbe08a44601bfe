"""Complex tensors and the Fourier transforms, against torch."""

import numpy as np
import pytest
import torch
from against_torch import Traced, check, flat

import oxtrace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
torch.manual_seed(0)
X, Y = torch.randn(3, 4, 2), torch.randn(3, 4, 2)
SIGNAL = torch.randn(2, 200)


def in_parts(expression):
    def function(torch, x, y=None):
        a, b = (torch.view_as_complex(z) if y is not None else None for z in (x, y))
        results = flat(eval(expression, {"torch": torch, "fft": torch.fft, "x": x, "y": y, "a": a, "b": b}))
        return [torch.view_as_real(z.clone()) if z.is_complex() else z for z in results]

    return function


@pytest.mark.parametrize(
    "expression",
    [
        "a + b, a - 2, 1j - a, a * b, a / b, 2 / a, a / 2j, -a, a * x[..., 0], x[..., 0] * a, x + 1j * y",
        "a.abs(), a.angle(), torch.angle(x), a.conj() * b, torch.conj(a) + 0, a.real, a.imag, torch.imag(a)",
        "a.exp(), torch.exp(1j * x), a.log(), a.sqrt(), a**2, a**1.5, a == b, a != a, a.add(b, alpha=2)",
        "(a * 1e30).abs() / 1e30, (a * 1e30) / (b * 1e30), (a * 1e-30).abs() * 1e30",
        "a @ b.T, torch.einsum('ij,kj,kl->il', a, b, a), torch.outer(a[0], b[0])",
        "torch.einsum('ij,kj->ik', [a, b]), torch.einsum('ij->j', a)",
        "a[1:, None, ::2], a.reshape(2, 6), a.sum(0), torch.mean(a, -1), a.chunk(2, 1), torch.flip(a, [0])",
        "torch.cat([a, x[..., 0]], 1), torch.stack([a, b]), torch.where(x[..., 0] > 0, a, 1), a.view_as(b)",
        "torch.polar(x.abs(), y), torch.complex(x, y), x.to(torch.complex64), a.to(torch.complex128)",
        "torch.zeros(2, 3, dtype=torch.cfloat) + a[0, :3], torch.ones_like(a), a.new_zeros(2), a.type_as(b)",
        "fft.fft(x), fft.fft(a, 7, 0, 'ortho'), fft.ifft(a, 3), fft.fftn(x), fft.ifft2(a, norm='forward')",
        "fft.rfft(x, dim=1), fft.rfft2(x, (5, 3)), fft.irfft(a), fft.irfft(a, 5), fft.irfftn(a, (2, 9))",
        "fft.rfft(x, 1024), fft.ifft(a, 1024) * 99, fft.ifft(x, 1024) * 99, fft.irfft(a, 1024) * 99",
        "fft.fftshift(a), fft.ifftshift(x, 0), fft.fftfreq(5, 0.1) + x[0, 0, 0], fft.rfftfreq(6)",
    ],
)
def test_expression(expression):
    check(in_parts(expression), X, Y)


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_stft_and_back(opset, dtype):
    def function(torch, x):
        window, results = torch.hann_window(12, dtype=x.dtype), []
        for options in {"win_length": 12, "window": window}, {"normalized": True, "onesided": False}:
            spectra = torch.stft(x, 15, 4, return_complex=True, **options)
            results += [torch.view_as_real(spectra), torch.istft(spectra * (1 + 1j), 15, 4, **options)]
        spectra = torch.stft(x[0], 12, window=window, pad_mode="constant", return_complex=True)
        results += [spectra.abs(), torch.istft(spectra, 12, window=window, length=230)]
        return [*results, torch.stft(x, 8, center=False, return_complex=False), torch.kaiser_window(9)]

    check(function, SIGNAL.to(dtype), opset=opset)


def test_symbolic_lengths():
    function = in_parts(
        "fft.rfft(x), fft.irfft(fft.fft(x), x.shape[1], norm='ortho'),"
        "torch.istft(torch.stft(x, 16, return_complex=True), 16),"
        "torch.stft(x.repeat(1, 30), 1024, return_complex=True) / 99"
    )
    traced = Traced(function, ["float32"], [["batch", "n"]])
    for n in 32, 41:
        x = SIGNAL[:, :n].contiguous()
        traced.compare([x], function(torch, x), {"batch": 2, "n": n}, tolerance=2e-4)


@pytest.mark.parametrize(("n_fft", "op_type"), [(400, "Conv"), (2048, "STFT")])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_stft_takes_the_faster_form(n_fft, op_type, is_wrapped):
    def power(library, x):
        return library.stft(x, n_fft, 160, window=library.hann_window(n_fft), return_complex=True).abs()

    with oxtrace.trace() as g:
        x = g.input("x", "float32", ["batch", 3000])
        g.output("y", oxtrace.torch.wrap(lambda x: power(torch, x))(x) if is_wrapped else power(oxtrace, x))
    assert {node.op_type for node in g.nodes} & {"Conv", "DFT", "STFT"} == {op_type}
    assert len(g.to_bytes()) < 30_000
    signal = torch.randn(2, 3000)
    np.testing.assert_allclose(g(signal.numpy()), power(torch, signal), atol=1e-3)


def test_writes_reach_what_they_do_in_torch():
    def function(torch, x, y):
        a, b = torch.view_as_complex(x), torch.complex(y[..., 0], y[..., 1])
        a *= b
        b[0] = 1j
        b[1:, :2] = a[:2, 2:]
        b.real.mul_(2)
        return x, y, torch.view_as_real(b)

    check(function, X, Y)


def test_outside_a_trace_they_are_arrays():
    x = oxtrace.tensor(X)
    z = oxtrace.view_as_complex(x)
    np.testing.assert_allclose(oxtrace.fft.ifft(oxtrace.from_numpy(np.fft.fft(z))), z, atol=1e-6)
    np.testing.assert_allclose(z.abs(), torch.view_as_complex(X).abs(), atol=1e-6)
    assert (z * oxtrace.arange(4)).dtype == (1j * oxtrace.arange(4)).dtype == np.complex64
    assert z.device.type == "cpu" and z.device == "cpu"
    oxtrace.view_as_real(z)[0, 0] = 7
    assert x[0, 0].tolist() == [7, 7]


def test_what_cannot_be_done_raises():
    with oxtrace.trace() as g:
        a = oxtrace.fft.fft(g.input("x", "float32", [4]))
        for use in (lambda: g.output("y", a), a.sin, lambda: oxtrace.tanh(a), lambda: oxtrace.fft.rfft(a)):
            with pytest.raises(oxtrace.DTypeError, match=r"view_as_real|real signal"):
                use()
        oxtrace.view_as_real(a).mul_(2)
        with pytest.raises(oxtrace.TraceError, match="clone"):
            a.imag + 1


@pytest.mark.parametrize("name", ["abs", "angle", "exp", "log", "sqrt", "conj", "neg", "real", "imag"])
def test_a_complex_number_counts_as_a_tensor(name):
    with oxtrace.trace() as g:
        y = getattr(oxtrace, name)(3 - 4j)
        g.output("y", oxtrace.view_as_real(y) if y.is_complex() else y)
    expected = getattr(torch, name)(torch.tensor(3 - 4j)).resolve_conj()
    expected = torch.view_as_real(expected) if expected.is_complex() else expected
    np.testing.assert_allclose(g(), expected, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    ["bmm(C, x)", "div(C, 1j)", "outer(x[0], C)", "where(C, x, x)", "where(x > 0, C, x)", "cat([x], dim=1j)"],
)
def test_a_complex_argument_in_the_wrong_place_is_refused(call):
    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError):
        x = g.input("x", np.float32, [2, 2])
        eval(f"oxtrace.{call}", {"oxtrace": oxtrace, "x": x, "C": np.dtype(np.complex64)})


@pytest.mark.parametrize("operand", [[1j], np.complex64, "complex64", [np.complex64]])
def test_what_only_mentions_a_complex_number_is_no_factor(operand):
    with oxtrace.trace() as g, pytest.raises(oxtrace.TraceError):
        oxtrace.bmm(g.input("x", np.float32, [1, 1, 1]), operand)


def test_a_complex_number_is_no_equation():
    with oxtrace.trace() as g, pytest.raises(oxtrace.DTypeError, match="equation is a string"):
        oxtrace.einsum(1j, x := g.input("x", np.float32, [2]), x)
