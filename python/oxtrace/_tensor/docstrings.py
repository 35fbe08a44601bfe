"""The docstrings of the tensor functions. Only reading one, as `help` does, imports this module.

A function has a row here, or a docstring on its lowering in Python. Its synonyms, its method and its in-place
form follow from that.
"""

from __future__ import annotations

from oxtrace import _core
from oxtrace._tensor.table import SYNONYMS

# A section's key is the sentence that its rows go into. A row is `name: text`, up to a `|` or the line's end.
_SECTIONS = {
    "The {} of each element.": """
        abs: absolute value | neg: negative | sign: sign, as -1, 0 or 1, | reciprocal: reciprocal
        square: square | sqrt: square root | rsqrt: reciprocal of the square root | frac: fractional part
        log: natural logarithm | log2: base-2 logarithm | log10: base-10 logarithm | exp: exponential
        sin: sine | cos: cosine | tan: tangent | asin: arcsine | acos: arccosine | atan: arctangent
        sinh: hyperbolic sine | cosh: hyperbolic cosine | tanh: hyperbolic tangent | erf: error function
        asinh: inverse hyperbolic sine | acosh: inverse hyperbolic cosine | atanh: inverse hyperbolic tangent
        erfc: complementary error function | sigmoid: logistic function | bitwise_not: bitwise complement
    """,
    "For each element x, {}.": """
        exp2: `2 ** x` | expm1: `exp(x) - 1`, precise near 0 | log1p: `log(1 + x)`, precise near 0
        floor: x rounded down | ceil: x rounded up | trunc: x rounded towards 0 | relu: `max(x, 0)`
        round: the nearest integer, or number with `decimals` places; a tie goes to the even one
        deg2rad: x degrees in radians | rad2deg: x radians in degrees | sinc: `sin(pi * x) / (pi * x)`
        logit: `log(x / (1 - x))`, with x clamped to `[eps, 1 - eps]` if `eps` is given
        nan_to_num: x, or `nan`, `posinf` or `neginf` in place of a value of that kind
        isnan: whether it is NaN | isinf: whether it is infinite | isfinite: whether it is finite
        isposinf: whether it is +inf | isneginf: whether it is -inf | signbit: whether its sign bit is set
        logical_not: whether it is 0 | clamp: x limited to the range from `min` to `max`; one may be None
    """,
    "Element by element, with broadcasting: {}.": """
        add: `input + alpha * other` | sub: `input - alpha * other` | rsub: `other - alpha * input`
        mul: `input * other` | floor_divide: `input // other` | ldexp: `input * 2 ** other`
        div: `input / other`, rounded if `rounding_mode` is "trunc" or "floor"
        remainder: `input % other`, with the sign of `other` | fmod: the remainder with the sign of `input`
        pow: `input ** exponent` | float_power: `input ** exponent` in float64
        maximum: the larger of the two, or NaN if either is | fmax: the larger of the two, ignoring a NaN
        minimum: the smaller of the two, or NaN if either is | fmin: the smaller of the two, ignoring a NaN
        clamp_min: the larger of `input` and `min` | clamp_max: the smaller of `input` and `max`
        eq: `input == other` | lt: `input < other` | le: `input <= other`
        ne: `input != other` | gt: `input > other` | ge: `input >= other`
        isclose: `abs(input - other) <= atol + rtol * abs(other)`; with `equal_nan`, two NaNs are close
        bitwise_and: the bits set in both | bitwise_or: the bits set in either
        bitwise_xor: the bits set in just one | logical_xor: whether just one is nonzero
        logical_and: whether both are nonzero | logical_or: whether either is nonzero
        bitwise_left_shift: the bits moved `other` places up | hypot: `sqrt(input ** 2 + other ** 2)`
        bitwise_right_shift: the bits moved `other` places down | logaddexp: `log(exp(input) + exp(other))`
        copysign: the magnitude of `input` with the sign of `other` | lerp: `input + weight * (end - input)`
        atan2: the angle of the point with the x `other` and the y `input`
        xlogy: `input * log(other)`, or 0 where `input` is 0
        heaviside: 0 where `input` is negative, 1 where it is positive, and `values` where it is 0
        addcmul: `input + value * tensor1 * tensor2` | addcdiv: `input + value * tensor1 / tensor2`
        where: `input` where `condition` holds, else `other`. Of a condition alone, the indices where it holds
        masked_fill: `value` where `mask` holds, else `input`
    """,
    "The tensor cast to {}.": """
        float: float32 | double: float64 | half: float16 | bfloat16: bfloat16 | bool: bool | byte: uint8
        long: int64 | int: int32 | short: int16 | char: int8 | astype: `dtype` | type_as: the dtype of `other`
        type: `dtype`, which may be a name like "torch.FloatTensor"
    """,
    "Reduces `dim` to {}. `keepdim` keeps each reduced dim, with the size 1.": """
        sum: its sum | mean: its mean | prod: its product
        logsumexp: the logarithm of its sum of exponentials
        nansum: its sum, ignoring NaN | nanmean: its mean, ignoring NaN | norm: its `p`-norm
        amax: its maximum | amin: its minimum | aminmax: its minimum and its maximum
        argmax: the index of its maximum | argmin: the index of its minimum
        any: whether any element is nonzero | all: whether every element is nonzero
        max: its maximum and that one's index. Without a dim, the largest element; of two tensors, `maximum`
        min: its minimum and that one's index. Without a dim, the smallest element; of two tensors, `minimum`
        var: its variance, with `correction` taken off the count | var_mean: what `var` and `mean` give
        std: the square root of what `var` gives | std_mean: what `std` and `mean` give
        median: its lower median and that one's index. Without a dim, only the median of all elements
        nanmedian: what `median` gives, ignoring NaN
        kthvalue: its `k`th smallest element and that one's index
        quantile: its quantiles `q`, from 0 to 1; `interpolation` says what lies between two elements
    """,
    "Along `dim`, {}.": """
        cumsum: the running sum | cumprod: the running product | logcumsumexp: the running `logsumexp`
        cummax: the running maximum and its indices | cummin: the running minimum and its indices
        softmax: the exponentials divided by their sum | log_softmax: the logarithm of the softmax
        count_nonzero: the number of nonzero elements | cross: the cross product of vectors of 3 elements
        diff: the differences of neighbours, taken `n` times, after `prepend` and `append` are joined on
        sort: the elements in ascending or `descending` order, and their indices
        argsort: the indices that put the elements in ascending or `descending` order
        topk: the `k` largest elements, or the smallest if `largest` is false, and their indices
        cosine_similarity: the cosine of the angle between `x1` and `x2`; a norm counts as at least `eps`
        cat: the `tensors` joined | index_select: the slices at the positions in the vector `index`
        gather: the elements at the positions in `index`, which has the shape of the result
        take_along_dim: the elements at `indices`, which broadcast; without a dim, of the flattened tensor
        repeat_interleave: each slice `repeats` times in a row; without a dim, each element
    """,
    "A copy of the tensor with {}.": """
        fill: `value` in every element | fill_diagonal: `fill_value` on its main diagonal
        tril: zeros above the given `diagonal` | triu: zeros below the given `diagonal`
        flip: the order along `dims` reversed | fliplr: dim 1 reversed | flipud: dim 0 reversed
        roll: its elements moved `shifts` places along `dims`, wrapping around
        rot90: the plane of `dims` turned by `k` right angles
        scatter: `src` written along `dim` at the positions in `index`, which is the inverse of `gather`
        scatter_add: `src` added along `dim` at the positions in `index`
        scatter_reduce: `src` merged by `reduce` along `dim` at `index`; old values count if `include_self`
        index_add: `alpha * source` added to the slices at `index` along `dim`
        index_copy: `source` in the slices at `index` along `dim`
        index_fill: `value` in the slices at `index` along `dim`
        index_put: `values` written at the tuple of `indices`, or added there if `accumulate` is set
        masked_scatter: the elements of `source`, in order, where `mask` holds
        select_scatter: `src` in the slice at `index` along `dim`
        slice_scatter: `src` in the part `start:end:step` along `dim`
    """,
    "A view of the tensor {}.": """
        view: in the given `shape`, where one size may be -1 | view_as: in the shape of `other`
        expand: with dims of 1 broadcast to `size`; -1 keeps a size | expand_as: broadcast to `other`'s shape
        squeeze: without its dims of size 1, or those among `dim`. Raises for a symbolic size that may be 1
        unsqueeze: with a new dim of size 1 at `dim` | unflatten: with `dim` split into dims of the `sizes`
        transpose: with `dim0` and `dim1` swapped | t: with its two dims swapped, if it has two
        permute: with its dims in the order `dims` | movedim: with the dims `source` moved to `destination`
        select: at `index` along `dim`, without that dim | narrow: along `dim`: `length` elements from `start`
        diagonal: along the diagonal of `dim1` and `dim2` that lies `offset` above the main one
        unfold: as windows of `size` elements, `step` apart along `dimension`, each in a new last dim
        atleast_1d: with at least one dim | atleast_2d: with at least two dims
        atleast_3d: with at least three dims | detach: as a whole, at which PyTorch's gradients would stop
    """,
    "Cuts the tensor into a tuple of views: {}. Their number must be known while tracing.": """
        split: along `dim`, each of `split_size`, or of the sizes in that list
        unbind: its slices along `dim`
        chunk: `chunks` of them along `dim`, of which the last may be smaller
        tensor_split: along `dim`, that many of nearly equal size, or at those indices
        vsplit: along dim 0, that many of equal size, or at those indices
        hsplit: as `vsplit`, along dim 1, or 0 of a vector | dsplit: as `vsplit`, along dim 2
    """,
    "A new tensor of {}.": """
        zeros: the shape `size`, all 0 | ones: the shape `size`, all 1
        full: the shape `size`, all `fill_value`
        zeros_like: zeros, like `input` in shape and dtype | ones_like: ones, like `input` in shape and dtype
        full_like: `fill_value`, like `input` in shape and dtype | new_tensor: `data`, in this one's dtype
        new_zeros: zeros, of the shape `size` and this one's dtype
        new_ones: ones, of the shape `size` and this one's dtype
        new_full: `fill_value`, of the shape `size` and this one's dtype
        tensor: `data`: a number, an array, a tensor or nested lists | scalar_tensor: no dims that holds `s`
        arange: the numbers from `start` up to `end`, which is left out, `step` apart
        linspace: `steps` evenly spaced numbers from `start` to `end`, both included
        logspace: `base` to the powers that `linspace` gives
        eye: `n` rows and `m` columns, 1 on the diagonal
        tril_indices: the coordinates on and below the diagonal `offset` of a `row` by `col` matrix
        triu_indices: the coordinates on and above the diagonal `offset` of a `row` by `col` matrix
        hann_window: a Hann window of `window_length` points; a `periodic` one leaves out the last of one more
        hamming_window: the window `alpha - beta * cos(angle)`, at the same angles as `hann_window`
        clone: the same values, which later writes to either do not share
        repeat: copies of this one, `repeats` of them along each dim
        tile: copies of this one, `counts` of them along each of the last dims
    """,
    "{}. In a trace, the runtime draws the numbers when the model runs.": """
        rand: A tensor of the shape `size`, uniform in [0, 1) | rand_like: `rand` in the shape of `input`
        randn: A standard normal tensor of the shape `size` | randn_like: `randn` in the shape of `input`
        randint: Integers of the shape `size`, from `low` up to `high`, which is left out
        randint_like: `randint` in the shape of `input` | randperm: The integers below `n` in a random order
        normal: Normal numbers of the given `mean` and `std`, which may be tensors
        bernoulli: 1 with the probability in each element, or with `p`, and otherwise 0
        multinomial: `num_samples` indices for each row of weights, which may repeat with `replacement`
        uniform_: Fills the tensor uniformly from `a` to `b`
        normal_: Fills the tensor from the normal distribution with the given `mean` and `std`
        exponential_: Fills the tensor from the exponential distribution of the rate `lambd`
    """,
    "{}.": """
        matmul: The matrix product `input @ other`, which broadcasts the dims before the last two
        mm: The product of two matrices | bmm: The products of two equally long batches of matrices
        mv: The product of a matrix and a vector | dot: The dot product of two vectors
        inner: The dot products over the last dims of both | outer: The outer product of two vectors
        addmm: `beta * input + alpha * (mat1 @ mat2)` | addmv: `beta * input + alpha * (mat @ vec)`
        baddbmm: `beta * input + alpha * (batch1 @ batch2)` | kron: The Kronecker product of the two
        einsum: Sums products of the `operands` as the `equation` says, such as "ij,jk->ik"
        tensordot: Contracts the last `dims` dims of `input` with the first of `other`, or two lists of dims
        cdist: The `p`-norm distance from each row of `x1` to each of `x2`
        dist: The `p`-norm of `input - other`
        trace: The sum of a matrix's diagonal | equal: Whether the two have the same shape and elements
        allclose: Whether `isclose` holds for all elements
        reshape: The same elements in the given `shape`, where one size may be -1. A view where PyTorch's is
        reshape_as: `reshape` to the shape of `other` | ravel: All the elements, as a vector
        flatten: Merges the dims from `start_dim` to `end_dim` into one. A view where PyTorch's is
        stack: Joins `tensors` of one shape along a new dim at `dim`
        vstack: Joins `tensors` as rows, on dim 0
        hstack: Joins `tensors` along dim 1, or vectors end to end | dstack: Joins `tensors` along dim 2
        column_stack: Joins `tensors` along dim 1, with each vector as a column
        block_diag: A matrix with the `tensors` along its diagonal, and zeros elsewhere
        diag: The given `diagonal` of a matrix, or a matrix that has a vector as that diagonal
        diag_embed: Matrices in `dim1` and `dim2` that have the last dim as their diagonal `offset`
        broadcast_tensors: Views of the `tensors`, all in the shape that they broadcast to
        meshgrid: A grid of coordinates for each vector; `indexing="xy"` swaps the first two dims
        cartesian_prod: A row for each way to take one element from each vector
        take: The elements at `index` in the flattened tensor | masked_select: The elements where `mask` holds
        nonzero: The nonzero elements' coordinates: a row for each, or with `as_tuple` a vector for each dim
        unique: The distinct elements, or slices along `dim`; on request, the inverse indices and the counts
        unique_consecutive: The first of each run of equal elements; on request, the inverse and counts
        searchsorted: Where each value would go into a sorted sequence: before equal ones, or after if `right`
        bucketize: `searchsorted` of each element in the sorted `boundaries`
        isin: Whether each of `elements` is among `test_elements`, or with `invert` is not
        bincount: For each integer from 0 up, its count or the sum of its `weights`; at least `minlength`
        histc: The counts in `bins` equal bins from `min` to `max`, or over the data's range if both are 0
        unravel_index: The coordinates in `shape` of the flat `indices`, as a tensor for each dim
        as_tensor: `data` as a tensor, which is `data` itself if that is one of the right dtype
        copy_: Writes `src` into the tensor, broadcast and cast | zero_: Writes 0 into every element
        cpu: The tensor itself, since a graph has no devices and no gradients
        detach_: The tensor itself, at which PyTorch's gradients would stop
        element_size: The bytes of one element | is_contiguous: Whether `contiguous` gives the tensor itself
        tolist: The elements as nested lists | result_type: The dtype that arithmetic on the two would give
        promote_types: The dtype that arithmetic on tensors of the two dtypes would give
    """,
}

_ROWS = {
    name.strip(): sentence.format(text.strip())
    for sentence, rows in _SECTIONS.items()
    for row in rows.strip().replace("\n", "|").split("|")
    for name, text in [row.split(":", 1)]
}
_ORIGINALS = {synonym: name for name, synonyms in SYNONYMS.items() for synonym in synonyms.split()}


def docstring(function: _core.Function) -> str:
    name = function.__name__.removesuffix("_") if function._in_place else function.__name__
    sentences = [_ROWS.get(_ORIGINALS.get(name, name)), function._python and function._python.__doc__]
    if name in _ORIGINALS:
        sentences.append(f"Another name of `{_ORIGINALS[name]}`.")
    if function._in_place:
        sentences.append("The result is written into the tensor, which is returned.")
    elif "dtype" in function._parameters and name not in ("astype", "type"):
        sentences.append("`dtype` sets the dtype of the result.")
    return " ".join(filter(None, sentences))
