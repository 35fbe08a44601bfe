// Finds the data of an external tensor. Which locations are allowed is for the host to say.
#include <inttypes.h>

#include "io/reader.h"

static bool read_number(ox_reader *r, ox_bytes key, ox_bytes text, uint64_t *number) {
    *number = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || *number > INT64_MAX / 10)
            return ox_refuse_model(r, "the %.*s of its external data is '%.*s', not a count of bytes",
                                   (int)key.size, key.data, (int)text.size, text.data);
        *number = *number * 10 + (uint64_t)(text.data[i] - '0');
    }
    return text.size != 0;
}

static ox_store *store_at(ox_reader *r, ox_bytes location) {
    if (!location.size)
        ox_refuse_model(r, "its external data has no location");
    const void *key = r->g->error.status ? NULL : ox_table_intern(&r->stores, location.data, location.size);
    if (!key)
        return NULL;
    ox_store **store = ox_key_payload(key, ox_store *);
    if (!*store && (*store = r->files->open(r->files, location, &r->g->error)))
        r->sparse_room += (*store)->size;
    return *store;
}

ox_store *ox_read_external(ox_reader *r, ox_bytes tensor, bool knows_size, ox_extent *extent) {
    ox_bytes location = {0};
    ox_field field;
    OX_EACH_FIELD(r->g, tensor, field) {
        const Pb__StringStringEntryProto *entry =
            field.part == OX_TENSOR_EXTERNAL_DATA
                ? ox_unpack(r->g, &pb__string_string_entry_proto__descriptor, field.bytes, ~0U)
                : NULL;
        if (!entry)
            continue;
        ox_bytes key = ox_unpacked_bytes(entry->key);
        ox_bytes value = ox_unpacked_bytes(entry->value);
        uint64_t length;
        if (ox_bytes_equal(key, ox_wire_text("location"))) {
            location = value;
        } else if (ox_bytes_equal(key, ox_wire_text("offset"))) {
            read_number(r, key, value, &extent->offset);
        } else if (ox_bytes_equal(key, ox_wire_text("length")) && read_number(r, key, value, &length) &&
                   length) {
            extent->size = length; // runtimes take a length of 0 for none
            knows_size = true;
        }
    }
    ox_store *store = store_at(r, location);
    if (!store)
        return NULL;
    if (!knows_size && extent->offset <= store->size)
        extent->size = store->size - extent->offset;
    if (extent->offset <= store->size && extent->size <= store->size - extent->offset)
        return store;
    ox_refuse_model(r,
                    "its data runs past the end of '%.*s', which may be truncated: it takes %" PRIu64
                    " bytes from offset %" PRIu64 ", and the file has %" PRIu64,
                    (int)location.size, location.data, extent->size, extent->offset, store->size);
    return NULL;
}
