// Writes an array of any layout and byte order as a file holds it.
#include "py/gil.h"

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

static bool stream_items(PyArrayObject *array, ox_sink *sink) {
    array = oxpy_array_contiguous(array);
    if (!array)
        return ox_fail(sink->error, OX_E_HOST, "reading an array failed");
    bool ok = oxpy_stream_memory(PyArray_BYTES(array), (size_t)PyArray_NBYTES(array), sink);
    Py_DECREF(array);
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
