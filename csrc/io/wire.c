#include "io/wire.h"

enum {
    LARGEST_COPIED = 128, // past that, a splice takes much less memory
    // Runtimes map a tensor only if its offset is a multiple of the allocation granularity of every system.
    MAPPED_FROM = 1 << 20,
    MAPPED_ALIGNMENT = 1 << 16,
    ALIGNMENT = 64,
};

static void put_header(ox_text *out, uint32_t field, uint64_t size) {
    ox_wire_tagged(out, field << 3 | 2, size);
}

void ox_wire_float(ox_text *out, uint32_t field, float number) {
    char bytes[OX_WIRE_HEADER];
    char *value = ox_wire_varint(bytes, field << 3 | 5);
    memcpy(value, &number, sizeof number);
    ox_text_append(out, bytes, (size_t)(value - bytes) + sizeof number);
}

void ox_wire_field(ox_text *out, uint32_t field, ox_bytes bytes) {
    put_header(out, field, bytes.size);
    ox_text_append(out, bytes.data, bytes.size);
}

void ox_wire_pack(ox_text *out, uint32_t field, const ProtobufCMessage *message) {
    size_t size = protobuf_c_message_get_packed_size(message);
    if (field)
        put_header(out, field, size);
    if (ox_text_reserve(out, size))
        out->size += protobuf_c_message_pack(message, (uint8_t *)out->data + out->size);
}

void ox_wire_entry(ox_text *out, uint32_t field, ox_metadata_entry entry) {
    Pb__StringStringEntryProto message = PB__STRING_STRING_ENTRY_PROTO__INIT;
    OX_WIRE_SET(message, key, ox_wire_binary(entry.key));
    OX_WIRE_SET(message, value, ox_wire_binary(entry.value));
    ox_wire_pack(out, field, &message.base);
}

// Replaces the length that ends at `start`. Returns where the contents start after that.
static size_t set_length(ox_text *out, size_t start, size_t old_size, uint64_t length) {
    if (out->error->status || !ox_text_reserve(out, OX_WIRE_HEADER))
        return start;
    size_t new_start = start - old_size + ox_wire_varint_size(length);
    if (new_start != start) {
        memmove(out->data + new_start, out->data + start, out->size - start);
        out->size = out->size - start + new_start;
    }
    ox_wire_varint(out->data + start - old_size, length);
    return new_start;
}

size_t ox_wire_begin(ox_text *out, uint32_t field) {
    put_header(out, field, 0);
    return out->size;
}

void ox_wire_end(ox_text *out, size_t start) {
    set_length(out, start, 1, out->size - start);
}

ox_wire_frame ox_wire_open(ox_encoding *out, uint32_t field, uint64_t likely_size) {
    put_header(&out->bytes, field, likely_size);
    return (ox_wire_frame){out->bytes.size, out->spliced_size, out->spliced.count,
                           (uint32_t)ox_wire_varint_size(likely_size)};
}

void ox_wire_close(ox_encoding *out, ox_wire_frame frame) {
    uint64_t size = out->bytes.size - frame.start + out->spliced_size - frame.spliced_size;
    size_t start = set_length(&out->bytes, frame.start, frame.length_size, size);
    for (uint32_t i = frame.splice_count; start != frame.start && i < out->spliced.count; i++)
        out->spliced.items[i].offset = out->spliced.items[i].offset - frame.start + start;
}

static void add_splice(ox_encoding *out, ox_splices *splices, ox_splice splice) {
    out->copies.error = out->bytes.error;
    if (splice.data.is_replaced && !splice.data.source)
        splice.data.bytes = ox_arena_copy(&out->copies, splice.data.bytes, splice.data.size);
    if (ox_vec_push(out->bytes.error, splices, splice) && splice.data.source)
        splice.data.source->references++;
}

void ox_wire_data(ox_encoding *out, uint32_t field, ox_data data, ox_id value) {
    if (!data.source && data.size <= LARGEST_COPIED) {
        ox_wire_field(&out->bytes, field, (ox_bytes){data.bytes, data.size});
        return;
    }
    put_header(&out->bytes, field, data.size);
    add_splice(out, &out->spliced, (ox_splice){out->bytes.size, data, value});
    out->spliced_size += data.size;
}

uint64_t ox_wire_external(ox_encoding *out, ox_data data, ox_id value) {
    uint64_t alignment = data.size >= MAPPED_FROM ? MAPPED_ALIGNMENT : ALIGNMENT;
    uint64_t offset = (out->external_size + alignment - 1) & ~(alignment - 1);
    add_splice(out, &out->external, (ox_splice){offset, data, value});
    out->external_size = offset + data.size;
    return offset;
}
