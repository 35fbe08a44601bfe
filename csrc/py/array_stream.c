// Writes an array of any layout and byte order as a file holds it, a bounded piece at a time.
#include "py/gil.h"

enum { BUFFERED_ITEMS = 1 << 16, TILE = 16 };

// NumPy keeps a narrow element in the low bits of a byte.
typedef struct {
    ox_sink sink;
    ox_sink *next;
    int bits, held_bits;
    uint32_t held;
} packing_sink;

static bool pack(ox_sink *sink, const void *data, size_t size) {
    packing_sink *self = (packing_sink *)sink;
    unsigned char packed[1 << 14];
    size_t count = 0;
    for (size_t i = 0; i < size; i++) {
        self->held |= (((const unsigned char *)data)[i] & ((1U << self->bits) - 1)) << self->held_bits;
        self->held_bits += self->bits;
        if (self->held_bits < 8)
            continue;
        packed[count++] = (unsigned char)self->held;
        self->held >>= 8;
        self->held_bits -= 8;
        if (count == sizeof packed && !self->next->write(self->next, packed, count))
            return false;
        count %= sizeof packed;
    }
    return self->next->write(self->next, packed, count);
}

// NumPy takes any byte but 0 as true, and Pillow's masks hold 255. A file must hold 1.
static bool normalize_bools(ox_sink *sink, const void *data, size_t size) {
    ox_sink *next = ((packing_sink *)sink)->next;
    unsigned char bools[1 << 16];
    bool ok = true;
    for (size_t done = 0; ok && done < size; done += sizeof bools) {
        size_t count = size - done < sizeof bools ? size - done : sizeof bools;
        for (size_t i = 0; i < count; i++)
            bools[i] = ((const unsigned char *)data)[done + i] != 0;
        ok = next->write(next, bools, count);
    }
    return ok;
}

// Inlined for each item size, so that the copy of an item is one move.
static inline __attribute__((always_inline)) void gather_tiles(char *out, const char *in, npy_intp rows,
                                                               npy_intp columns, const npy_intp *strides,
                                                               size_t item_size) {
    npy_intp row_stride = strides[0];
    npy_intp column_stride = strides[1];
    for (npy_intp left = 0; left < columns; left += TILE) {
        npy_intp right = left + TILE < columns ? left + TILE : columns;
        for (npy_intp row = 0; row < rows; row++)
            for (npy_intp column = left; column < right; column++)
                memcpy(out + (size_t)(row * columns + column) * item_size,
                       in + row * row_stride + column * column_stride, item_size);
    }
}

// A transposed weight is the common case, and reading it along its rows would miss the cache on each item.
static bool stream_matrix(PyArrayObject *array, ox_sink *sink) {
    npy_intp height = PyArray_DIM(array, 0);
    npy_intp columns = PyArray_DIM(array, 1);
    npy_intp strides[] = {PyArray_STRIDE(array, 0), PyArray_STRIDE(array, 1)};
    const char *in = PyArray_BYTES(array);
    size_t item_size = (size_t)PyArray_ITEMSIZE(array);
    size_t row_size = (size_t)columns * item_size;
    npy_intp band = OXPY_PIECE_SIZE / row_size > TILE ? (npy_intp)(OXPY_PIECE_SIZE / row_size) : TILE;
    band = band < height ? band : height;
    char *piece = ox_resize(sink->error, NULL, (size_t)band * row_size);
    if (!piece)
        return false;
    PyThreadState *thread = oxpy_release_gil_for(sink, (size_t)height * row_size);
    bool ok = true;
    for (npy_intp top = 0; ok && top < height; top += band) {
        npy_intp rows = height - top < band ? height - top : band;
        if (item_size == 4)
            gather_tiles(piece, in + top * strides[0], rows, columns, strides, 4);
        else
            gather_tiles(piece, in + top * strides[0], rows, columns, strides, 2);
        ok = sink->write(sink, piece, (size_t)rows * row_size);
    }
    oxpy_take_gil_back(thread);
    ox_free(piece);
    return ok;
}

static bool stream_buffered(PyArrayObject *array, ox_sink *sink) {
    npy_uint32 flags = NPY_ITER_EXTERNAL_LOOP | NPY_ITER_BUFFERED;
    npy_uint32 operand_flags = NPY_ITER_READONLY | NPY_ITER_NBO | NPY_ITER_CONTIG;
    NpyIter *iterator = NpyIter_AdvancedNew(1, &array, flags, NPY_CORDER, NPY_EQUIV_CASTING, &operand_flags,
                                            NULL, -1, NULL, NULL, BUFFERED_ITEMS);
    NpyIter_IterNextFunc *next = iterator ? NpyIter_GetIterNext(iterator, NULL) : NULL;
    bool ok = next != NULL;
    if (ok) {
        char *const *data = NpyIter_GetDataPtrArray(iterator);
        const npy_intp *count = NpyIter_GetInnerLoopSizePtr(iterator);
        size_t item_size = (size_t)PyArray_ITEMSIZE(array);
        PyThreadState *thread = NpyIter_IterationNeedsAPI(iterator)
                                    ? NULL
                                    : oxpy_release_gil_for(sink, (size_t)PyArray_NBYTES(array));
        do
            ok = sink->write(sink, *data, (size_t)*count * item_size);
        while (ok && next(iterator));
        oxpy_take_gil_back(thread);
    }
    if (iterator)
        NpyIter_Deallocate(iterator);
    return (ok && !PyErr_Occurred()) || ox_fail(sink->error, OX_E_HOST, "reading an array failed");
}

static bool stream_items(PyArrayObject *array, ox_sink *sink) {
    npy_intp item_size = PyArray_ITEMSIZE(array);
    bool is_native = PyArray_ISNOTSWAPPED(array);
    if (PyArray_SIZE(array) == 0 || (is_native && PyArray_IS_C_CONTIGUOUS(array)))
        return oxpy_stream_memory(PyArray_BYTES(array), (size_t)PyArray_NBYTES(array), sink);
    // A sink or another thread could reshape the caller's array, but not this view of it.
    PyArrayObject *view = (PyArrayObject *)PyArray_View(array, NULL, &PyArray_Type);
    if (!view)
        return ox_fail(sink->error, OX_E_HOST, "reading an array failed");
    bool is_tiled = is_native && PyArray_NDIM(view) == 2 && (item_size == 2 || item_size == 4) &&
                    PyArray_DIM(view, 1) * item_size <= OXPY_PIECE_SIZE;
    bool ok = is_tiled ? stream_matrix(view, sink) : stream_buffered(view, sink);
    Py_DECREF(view);
    return ok;
}

bool oxpy_array_stream(PyArrayObject *array, ox_dtype dtype, ox_sink *sink) {
    if (ox_dtypes[dtype].bits >= 8 && dtype != OX_BOOL)
        return stream_items(array, sink);
    packing_sink packer = {.sink = {dtype == OX_BOOL ? normalize_bools : pack, sink->error, sink->is_pure},
                           .next = sink,
                           .bits = ox_dtypes[dtype].bits};
    return stream_items(array, &packer.sink) && (!packer.held_bits || sink->write(sink, &packer.held, 1));
}
