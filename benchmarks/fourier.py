"""Times `stft` and `fft` in onnxruntime, as ratios to ONNX's own STFT and DFT. Above 1, ours is faster."""

import time
from collections.abc import Callable

import numpy as np
import onnxruntime

import oxtrace
from oxtrace import Tensor, op


def seconds(function: Callable[[Tensor], Tensor], shape: list[int]) -> float:
    with oxtrace.trace() as g:
        g.output("y", function(g.input("x", "float32", shape)))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(g.to_bytes(), options)
    feeds, times = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}, []
    for _ in range(5):
        start = time.process_time()
        session.run(None, feeds)
        times.append(time.process_time() - start)
    return min(times)


def ratios(n: int) -> tuple[float, float]:
    """Of power spectra, which both forms give alike."""
    window = np.hanning(n).astype(np.float32)

    def power(spectra: Tensor) -> Tensor:
        return spectra.real.square() + spectra.imag.square()

    def ours(x: Tensor) -> Tensor:
        return power(oxtrace.stft(x, n, window=window, center=False, return_complex=True))

    def bare(x: Tensor) -> Tensor:
        return power(oxtrace.view_as_complex(op.STFT(x[..., None], n // 4, window))).mT

    dft = seconds(lambda x: power(oxtrace.view_as_complex(op.DFT(x[..., None]))), [64, n])
    fft = seconds(lambda x: power(oxtrace.fft.fft(x)), [64, n])
    return seconds(bare, [1, 48000]) / seconds(ours, [1, 48000]), dft / fft


if __name__ == "__main__":
    print("points   stft    fft")
    for n in 64, 256, 400, 512, 768, 1024, 2048, 2400:
        print("{:6} {:6.1f} {:6.1f}".format(n, *ratios(n)))
