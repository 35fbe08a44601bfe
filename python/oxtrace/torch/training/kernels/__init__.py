"""The kernels, a file for each family of ops. Importing a file enters them in the table."""

from oxtrace.torch.training.kernels import (  # noqa: F401
    attention,
    control,
    detection,
    elementwise,
    generators,
    indexing,
    layers,
    layout,
    quantization,
    recurrent,
    reductions,
    resampling,
    signal,
    windows,
)
