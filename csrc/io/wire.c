#include "io/wire.h"

enum {
    LARGEST_COPIED = 1024,
    // Runtimes map a tensor only if its offset is a multiple of the allocation granularity of every system.
    MAPPED_FROM = 1 << 20,
    MAPPED_ALIGNMENT = 1 << 16,
    ALIGNMENT = 64,
};

static void put_header(ox_text *out, uint32_t field, uint64_t size) {
    char header[OX_WIRE_HEADER];
    ox_text_append(out, header, (size_t)(ox_wire_header(header, field, size) - header));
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

ox_wire_frame ox_wire_open(ox_encoding *out, uint32_t field, uint64_t likely_size) {
    put_header(&out->bytes, field, likely_size);
    return (ox_wire_frame){out->bytes.size, out->spliced_size, out->spliced.count,
                           (uint32_t)ox_wire_varint_size(likely_size)};
}

void ox_wire_close(ox_encoding *out, ox_wire_frame frame) {
    if (out->bytes.error->status || !ox_text_reserve(&out->bytes, OX_WIRE_HEADER))
        return;
    size_t held = out->bytes.size - frame.start;
    uint64_t size = held + out->spliced_size - frame.spliced_size;
    size_t length_at = frame.start - frame.length_size;
    size_t start = length_at + ox_wire_varint_size(size);
    if (start != frame.start) {
        memmove(out->bytes.data + start, out->bytes.data + frame.start, held);
        out->bytes.size = start + held;
        for (uint32_t i = frame.splice_count; i < out->spliced.count; i++)
            out->spliced.items[i].offset = out->spliced.items[i].offset - frame.start + start;
    }
    ox_wire_varint(out->bytes.data + length_at, size);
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
