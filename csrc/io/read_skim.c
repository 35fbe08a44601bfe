// Copies a model into memory, but for the contents of large tensors. Only large messages are looked into.
#include <inttypes.h>

#include "io/reader.h"

enum { LARGEST_KEPT = 16 << 10, WINDOW = 4 * LARGEST_KEPT, FIRST_ROOM = 4 << 20 };

typedef struct {
    ox_reader *r;
    ox_store *store;
    ox_text *out;
    char *buffer;
    ox_bytes window;
    uint64_t window_offset;
    uint32_t left_at; // in `out`: the emptied field of the tensor being skimmed, or 0
    ox_extent left;
} skimmer;

// What lies from `offset` to `end`, or enough of it to hold any small field.
static ox_bytes view(skimmer *s, uint64_t offset, uint64_t end) {
    uint64_t window_end = s->window_offset + s->window.size;
    if (window_end < end && window_end < offset + OX_LONGEST_HEAD + LARGEST_KEPT) {
        size_t size = s->store->size - offset < WINDOW ? s->store->size - offset : WINDOW;
        if (!ox_store_read(s->store, offset, size, s->buffer, s->out->error))
            return (ox_bytes){0};
        s->window = (ox_bytes){s->buffer, size};
        s->window_offset = offset;
        window_end = offset + size;
    }
    return (ox_bytes){s->window.data + (offset - s->window_offset),
                      (end < window_end ? end : window_end) - offset};
}

// Packed floats are laid out as raw data is.
static bool can_be_left(const ox_field *field) {
    return field->part == OX_TENSOR_RAW_DATA || field->part == OX_TENSOR_FLOAT_DATA ||
           field->part == OX_TENSOR_DOUBLE_DATA;
}

// A length that has shrunk keeps its width, which spares moving the contents.
static void put_length(char *out, size_t width, uint64_t length) {
    for (size_t i = 0; i < width; i++, length >>= 7)
        out[i] = (char)((length & 0x7F) | (i + 1 < width ? 0x80 : 0));
}

static bool has_room(skimmer *s, uint64_t size) {
    return size <= OX_LARGEST_MODEL - OX_WIRE_HEADER - s->out->size
               ? ox_text_reserve(s->out, size + OX_WIRE_HEADER)
               : ox_refuse_model(s->r, "it is past the limit of 2 GiB even without its weights");
}

static void skim(skimmer *s, ox_part part, ox_extent message, int depth);

static void copy_whole(skimmer *s, ox_extent contents) {
    ox_text *out = s->out;
    if (has_room(s, contents.size) &&
        ox_store_read(s->store, contents.offset, contents.size, out->data + out->size, out->error))
        out->size += contents.size;
}

// Data is left in the file only if it is in one field. Among several, protobuf's rules decide what counts.
static void skim_tensor(skimmer *s, ox_extent contents, int depth) {
    size_t start = s->out->size;
    s->left_at = 0;
    skim(s, OX_PART_TENSOR, contents, depth);
    if (!s->left_at)
        return;
    ox_bytes skimmed = {s->out->data + start, s->out->size - start};
    uint32_t data_fields = 0;
    ox_field field;
    OX_EACH_FIELD(s->r->g, skimmed, field) {
        data_fields += ox_field_is_in(&field, OX_TENSOR_TYPED_FIELDS | 1 << OX_TENSOR_RAW_DATA);
    }
    if (data_fields > 1) {
        s->out->size = start;
        copy_whole(s, contents);
        return;
    }
    const void *key = ox_table_intern(&s->r->extents, &s->left_at, sizeof s->left_at);
    if (key)
        *ox_key_payload(key, ox_extent) = s->left;
}

static void skim_large(skimmer *s, ox_part message, const ox_field *field, ox_extent contents, int depth) {
    ox_text *out = s->out;
    ox_part part = ox_part_of(message, field);
    if (!has_room(s, OX_WIRE_HEADER))
        return;
    out->size = (size_t)(ox_wire_header(out->data + out->size, field->number, contents.size) - out->data);
    uint32_t start = (uint32_t)out->size;
    if (message == OX_PART_TENSOR && can_be_left(field)) {
        s->left_at = start;
        s->left = contents;
    } else if (part == OX_PART_TENSOR) {
        skim_tensor(s, contents, depth + 1);
    } else if (ox_part_has_tensors(part)) {
        skim(s, part, contents, depth + 1);
    } else {
        copy_whole(s, contents);
    }
    size_t width = ox_wire_varint_size(contents.size);
    put_length(out->data + start - width, width, out->size - start);
}

// Copies the small fields at the start of `rest` in one go, and returns their size.
static size_t copy_small(skimmer *s, ox_bytes rest) {
    size_t size = 0;
    ox_field field;
    while (ox_scan_head((ox_bytes){rest.data + size, rest.size - size}, &field) &&
           field.bytes.size <= LARGEST_KEPT && ox_field_whole(&field).size <= rest.size - size)
        size += ox_field_whole(&field).size;
    if (has_room(s, size))
        ox_text_append(s->out, rest.data, size);
    return size;
}

static void skim(skimmer *s, ox_part part, ox_extent message, int depth) {
    ox_graph *g = s->r->g;
    uint64_t end = message.offset + message.size;
    if (depth > OX_DEEPEST_MESSAGE)
        ox_fail_nesting(g);
    for (uint64_t offset = message.offset; offset < end && !g->error.status;) {
        ox_bytes rest = view(s, offset, end);
        if (!rest.data)
            return;
        size_t copied = copy_small(s, rest);
        offset += copied;
        if (copied || g->error.status)
            continue;
        ox_field field;
        if (!ox_scan_head(rest, &field)) {
            ox_refuse_model(
                s->r, "it is truncated or damaged, or is not an ONNX model: byte %" PRIu64 " starts no field",
                offset);
            return;
        }
        ox_extent contents = {offset + (size_t)(field.bytes.data - field.start), field.bytes.size};
        if (contents.size > end - contents.offset) {
            if (depth)
                ox_fail_damaged(g, "a field");
            ox_refuse_model(s->r,
                            "it is truncated, or is not an ONNX model: it ends after %" PRIu64
                            " bytes, of at least %" PRIu64,
                            end, contents.offset + contents.size);
            return;
        }
        skim_large(s, part, &field, contents, depth);
        offset = contents.offset + contents.size;
    }
}

bool ox_read_skim(ox_reader *r) {
    ox_store *store = r->files->model;
    skimmer s = {.r = r, .store = store, .out = &r->loaded->encoded};
    s.buffer = store->memory ? NULL : ox_arena_alloc(&r->arena, WINDOW);
    s.window = store->memory ? (ox_bytes){store->memory, store->size} : (ox_bytes){s.buffer, 0};
    if (!s.window.data)
        return false;
    if (has_room(&s, store->size < FIRST_ROOM ? store->size : FIRST_ROOM))
        skim(&s, OX_PART_MODEL, (ox_extent){0, store->size}, 0);
    return !r->g->error.status;
}
