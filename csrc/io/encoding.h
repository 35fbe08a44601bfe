// A model in its wire format, less the large data: that stays with its owner, and is spliced in while the
// encoding is streamed. An encoding reads nothing from its graph but small data, which never moves.
#ifndef OX_IO_ENCODING_H
#define OX_IO_ENCODING_H

#include "ir/graph.h"

#define OX_LARGEST_MODEL ((uint64_t)INT32_MAX) // what protobuf can read back

typedef struct {
    uint64_t offset; // in `bytes`, or in the external file
    ox_data data;    // holds a reference to its source
    ox_id value;
} ox_splice;

typedef OX_VEC(ox_splice) ox_splices;

typedef struct {
    ox_text bytes; // start from {.bytes.error = ...}
    ox_splices spliced, external;
    ox_arena copies; // of small weights that were replaced, since the next replacement overwrites those
    uint64_t spliced_size, external_size;
} ox_encoding;

typedef struct {
    ox_bytes key, value;
} ox_metadata_entry;

typedef struct {
    ox_bytes location; // of the external file; with NULL data, all is inside the model
    const ox_metadata_entry *metadata;
    size_t metadata_count;
    bool keeps_unused;     // nodes, for looking at a trace that has no outputs yet
    bool reads_no_weights; // so small ones go outside too, which may have no values yet
} ox_encode_options;

bool ox_encode_model(ox_graph *g, const ox_encode_options *options, ox_encoding *encoding);
void ox_encoding_free(ox_encoding *encoding);

static inline uint64_t ox_encoding_size(const ox_encoding *encoding) {
    return encoding->bytes.size + encoding->spliced_size;
}

bool ox_encoding_stream_model(const ox_encoding *encoding, ox_sink *sink);
bool ox_encoding_stream_external(const ox_encoding *encoding, ox_sink *sink);

// Appends the name that a value has in the written model, where only the number of a literal may differ.
void ox_value_name(const ox_graph *g, ox_id value, ox_text *text);

#endif
