// Copies and hashes an array of any layout, also one whose memory may be gone: that raises BufferError.
#include "py/data/fault.h"
#include "py/gil.h"

enum { TILE = 16 };

// Another thread may reshape the array while the GIL is released, so this is all that is read of it.
typedef struct {
    const char *in;
    char *out;
    int rank; // at least 2
    npy_intp dims[NPY_MAXDIMS + 2], strides[NPY_MAXDIMS + 2];
    size_t item_size;
} copying;

// Inlined for each item size, so that the copy of an item is one move. A transposed weight is the common
// case, and reading it along its rows would miss the cache on each item.
static OX_ALWAYS_INLINE void gather_tiles(char *out, const char *in, const npy_intp *dims,
                                          const npy_intp *strides, size_t item_size) {
    npy_intp rows = dims[0];
    npy_intp columns = dims[1];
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

// The same for four-byte items whose columns are contiguous, four by four. Each column starts on another
// page, where the processor would not fetch ahead by itself.
static void transpose_words(char *out, const char *in, const npy_intp *dims, const npy_intp *strides) {
    typedef uint32_t quad OX_LANES(16);
    npy_intp rows = dims[0] & ~3;
    npy_intp columns = dims[1];
    npy_intp stride = strides[1];
    npy_intp left = 0;
    for (; left + TILE <= columns; left += TILE) {
        for (npy_intp row = 0; row < rows; row += 4) {
            for (npy_intp column = left; column < left + TILE; column += 4) {
                const char *from = in + row * 4 + column * stride;
                quad q[4];
#pragma GCC unroll 4
                for (int i = 0; i < 4; i++) {
                    q[i] = *(const quad *)(from + i * stride);
                    OX_PREFETCH(from + (i + TILE) * stride);
                }
#pragma GCC unroll 4
                for (int i = 0; i < 4; i++)
                    *(quad *)(out + ((row + i) * columns + column) * 4) =
                        (quad){q[0][i], q[1][i], q[2][i], q[3][i]};
            }
        }
    }
    for (npy_intp row = 0; row < dims[0]; row++)
        for (npy_intp column = row < rows ? left : 0; column < columns; column++)
            memcpy(out + (row * columns + column) * 4, in + row * 4 + column * stride, 4);
}

static void gather_matrix(copying *c, const char *in, const npy_intp *dims, const npy_intp *strides) {
    size_t row_size = (size_t)dims[1] * c->item_size;
    if (strides[1] == (npy_intp)c->item_size)
        for (npy_intp row = 0; row < dims[0]; row++)
            memcpy(c->out + (size_t)row * row_size, in + row * strides[0], row_size);
    else if (c->item_size == 4 && strides[0] == 4)
        transpose_words(c->out, in, dims, strides);
    else if (c->item_size == 1)
        gather_tiles(c->out, in, dims, strides, 1);
    else if (c->item_size == 2)
        gather_tiles(c->out, in, dims, strides, 2);
    else if (c->item_size == 4)
        gather_tiles(c->out, in, dims, strides, 4);
    else if (c->item_size == 8)
        gather_tiles(c->out, in, dims, strides, 8);
    else
        gather_tiles(c->out, in, dims, strides, c->item_size);
    c->out += (size_t)dims[0] * row_size;
}

static void gather_from(copying *c, const char *in, int axis) {
    if (axis == c->rank - 2)
        gather_matrix(c, in, c->dims + axis, c->strides + axis);
    else
        for (npy_intp i = 0; i < c->dims[axis]; i++)
            gather_from(c, in + i * c->strides[axis], axis + 1);
}

static void gather(void *context) {
    copying *c = context;
    gather_from(c, c->in, 0);
}

// Axes that follow one another in memory become one, so that a contiguous array is a single row.
static void describe(copying *c, PyArrayObject *array) {
    c->in = PyArray_BYTES(array);
    c->item_size = (size_t)PyArray_ITEMSIZE(array);
    c->rank = 2;
    c->dims[0] = c->dims[1] = 1;
    c->strides[0] = c->strides[1] = 0;
    for (int i = 0; i < PyArray_NDIM(array); i++) {
        npy_intp size = PyArray_DIM(array, i);
        npy_intp stride = PyArray_STRIDE(array, i);
        if (size == 1)
            continue;
        if (c->rank == 2 || c->strides[c->rank - 1] != size * stride)
            c->dims[c->rank++] = 1;
        c->dims[c->rank - 1] *= size;
        c->strides[c->rank - 1] = stride;
    }
}

static void *fail_gone(void) {
    return PyErr_Format(PyExc_BufferError, "an array's memory was freed, or its file was cut short");
}

// Memory that NumPy owns needs no handlers, which cost more than reading a small array does.
static bool read_memory(PyArrayObject *array, void (*read)(void *), void *context) {
    size_t size = (size_t)PyArray_NBYTES(array);
    PyArrayObject *owner = array;
    while (PyArray_BASE(owner) && PyArray_Check(PyArray_BASE(owner)))
        owner = (PyArrayObject *)PyArray_BASE(owner);
    uintptr_t offset = (uintptr_t)PyArray_DATA(array) - (uintptr_t)PyArray_DATA(owner);
    size_t room = (size_t)PyArray_NBYTES(owner);
    // `resize(refcheck=False)` leaves views behind.
    bool is_inside =
        owner == array || (PyArray_ISONESEGMENT(array) && offset <= room && size <= room - offset);
    if (!is_inside || !PyArray_CHKFLAGS(owner, NPY_ARRAY_OWNDATA))
        return oxpy_try_reading(read, context, size);
    PyThreadState *thread = oxpy_release_gil_for(size);
    read(context);
    oxpy_take_gil_back(thread);
    return true;
}

PyArrayObject *oxpy_array_copy(PyArrayObject *array) {
    copying c;
    describe(&c, array);
    PyArrayObject *copy = (PyArrayObject *)PyArray_NewLikeArray(array, NPY_CORDER, NULL, 0);
    if (!copy || !PyArray_SIZE(copy))
        return copy;
    c.out = PyArray_BYTES(copy);
    if (!read_memory(array, gather, &c)) {
        Py_DECREF(copy);
        return fail_gone();
    }
    if (!PyArray_ISNOTSWAPPED(copy))
        Py_SETREF(copy, (PyArrayObject *)PyArray_CheckFromAny((PyObject *)copy, NULL, 0, 0,
                                                              NPY_ARRAY_NOTSWAPPED, NULL));
    return copy;
}

PyArrayObject *oxpy_array_contiguous(PyArrayObject *array) {
    bool is_plain = PyArray_IS_C_CONTIGUOUS(array) && PyArray_ISNOTSWAPPED(array);
    return is_plain ? (PyArrayObject *)Py_NewRef(array) : oxpy_array_copy(array);
}

static PyArrayObject *numeric(PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (PyArray_Check(object) && !PyDataType_REFCHK(PyArray_DESCR(array)))
        return array;
    PyErr_SetString(oxpy.errors[OX_E_DTYPE], "expected a numeric array");
    return NULL;
}

typedef struct {
    const unsigned char *bytes;
    size_t size;
    uint64_t result;
} hashing;

static void hash_bytes(void *context) {
    hashing *h = context;
    ox_fingerprint state = {0};
    ox_fingerprint_update(&state, h->bytes, h->size);
    h->result = ox_fingerprint_result(&state);
}

static void add_bytes(void *context) {
    enum { BLOCK = 2048, LANES = 8 }; // so many bytes cannot overflow a lane
    hashing *h = context;
    size_t done = 0;
    for (; done + BLOCK <= h->size; done += BLOCK) {
        uint16_t OX_LANES(2 * LANES) words, lanes = {0};
        for (size_t i = 0; i < BLOCK; i += sizeof words) {
            memcpy(&words, h->bytes + done + i, sizeof words);
            lanes += (words & UINT8_MAX) + (words >> 8);
        }
        for (int i = 0; i < LANES; i++)
            h->result += lanes[i];
    }
    for (; done < h->size; done++)
        h->result += h->bytes[done];
}

static PyObject *digest(PyObject *object, void (*read)(void *)) {
    PyArrayObject *array = numeric(object) ? oxpy_array_contiguous((PyArrayObject *)object) : NULL;
    if (!array)
        return NULL;
    hashing h = {PyArray_DATA(array), (size_t)PyArray_NBYTES(array), 0};
    bool ok = read_memory(array, read, &h);
    Py_DECREF(array);
    return ok ? PyLong_FromUnsignedLongLong(h.result) : fail_gone();
}

// fingerprint(array): a hash of the elements, row by row.
static PyObject *fingerprint(PyObject *Py_UNUSED(module), PyObject *array) {
    return digest(array, hash_bytes);
}

// checksum(array): the sum of the bytes, which no order of the elements changes.
static PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *array) {
    return digest(array, add_bytes);
}

// copy_array(array): contiguous, and in native byte order.
static PyObject *copy_array(PyObject *Py_UNUSED(module), PyObject *array) {
    return numeric(array) ? (PyObject *)oxpy_array_copy((PyArrayObject *)array) : NULL;
}

// address(array): of the first element.
static PyObject *address(PyObject *Py_UNUSED(module), PyObject *array) {
    return PyArray_Check(array) ? PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array))
                                : PyErr_Format(PyExc_TypeError, "expected an array");
}

PyMethodDef oxpy_array_functions[] = {
    {"fingerprint", fingerprint, METH_O, NULL},
    {"checksum", checksum, METH_O, NULL},
    {"copy_array", copy_array, METH_O, NULL},
    {"address", address, METH_O, NULL},
    {0},
};
