// Protobuf's wire format. protobuf-c packs the messages that a model has a few of. Those that it has for each
// layer are written field by field, which is several times faster. So is all that encloses a payload, which
// protobuf-c would move once for each level.
#ifndef OX_IO_WIRE_H
#define OX_IO_WIRE_H

#include "io/encoding.h"
#include "io/onnx.pb-c.h"

// ONNX's numbers for the fields that are written by hand.
enum {
    OX_MODEL_GRAPH = 7,
    OX_MODEL_OPSET_IMPORT = 8,
    OX_MODEL_METADATA_PROPS = 14,
    OX_MODEL_FUNCTIONS = 25,
    OX_FUNCTION_NAME = 1,
    OX_FUNCTION_INPUT = 4,
    OX_FUNCTION_OUTPUT = 5,
    OX_FUNCTION_NODE = 7,
    OX_FUNCTION_OPSET_IMPORT = 9,
    OX_FUNCTION_DOMAIN_FIELD = 10,
    OX_FUNCTION_ATTRIBUTE_PROTO = 11,
    OX_FUNCTION_VALUE_INFO = 12,
    OX_FUNCTION_OVERLOAD = 13,
    OX_GRAPH_NODE = 1,
    OX_GRAPH_NAME = 2,
    OX_GRAPH_INITIALIZER = 5,
    OX_GRAPH_INPUT = 11,
    OX_GRAPH_OUTPUT = 12,
    OX_GRAPH_VALUE_INFO = 13,
    OX_NODE_INPUT = 1,
    OX_NODE_OUTPUT = 2,
    OX_NODE_NAME = 3,
    OX_NODE_OP_TYPE = 4,
    OX_NODE_ATTRIBUTE = 5,
    OX_NODE_DOMAIN = 7,
    OX_NODE_METADATA_PROPS = 9,
    OX_ATTRIBUTE_NAME = 1,
    OX_ATTRIBUTE_F = 2,
    OX_ATTRIBUTE_I = 3,
    OX_ATTRIBUTE_S = 4,
    OX_ATTRIBUTE_T = 5,
    OX_ATTRIBUTE_G = 6,
    OX_ATTRIBUTE_FLOATS = 7,
    OX_ATTRIBUTE_INTS = 8,
    OX_ATTRIBUTE_STRINGS = 9,
    OX_ATTRIBUTE_TENSORS = 10,
    OX_ATTRIBUTE_GRAPHS = 11,
    OX_ATTRIBUTE_TP = 14,
    OX_ATTRIBUTE_TYPE = 20,
    OX_ATTRIBUTE_SPARSE_TENSOR = 22,
    OX_TENSOR_DIMS = 1,
    OX_TENSOR_DATA_TYPE = 2,
    OX_TENSOR_STRING_DATA = 6,
    OX_TENSOR_NAME = 8,
    OX_TENSOR_RAW_DATA = 9,
    OX_TENSOR_DOC_STRING = 12,
    OX_TENSOR_EXTERNAL_DATA = 13,
    OX_VALUE_INFO_NAME = 1,
    OX_VALUE_INFO_TYPE = 2,
    OX_TYPE_OF_TENSOR = 1,
    OX_TYPE_OF_SEQUENCE = 4,
    OX_TYPE_OF_MAP = 5,
    OX_TYPE_OF_SPARSE_TENSOR = 8,
    OX_TYPE_OF_OPTIONAL = 9,
    OX_TYPE_ELEM_TYPE = 1, // in each of those but a map
    OX_TYPE_KEY_TYPE = 1,
    OX_TYPE_VALUE_TYPE = 2,
    OX_TYPE_SHAPE = 2,
    OX_SHAPE_DIM = 1,
    OX_DIM_VALUE = 1,
    OX_DIM_PARAM = 2,
    OX_ENTRY_KEY = 1,
    OX_ENTRY_VALUE = 2,
};

enum {
    OX_WIRE_HEADER = 16, // room for a tag and a length
    OX_WIRE_SLACK = 32,  // what ox_wire_copy may read and write past the end
};

static inline char *ox_wire_varint(char *out, uint64_t number) {
    for (; OX_UNLIKELY(number >= 0x80); number >>= 7)
        *out++ = (char)(number | 0x80);
    *out++ = (char)number;
    return out;
}

static inline size_t ox_wire_varint_size(uint64_t number) {
    return number < 0x80 ? 1 : (size_t)(70 - ox_leading_zeros(number)) / 7;
}

static inline char *ox_wire_header(char *out, uint32_t field, uint64_t size) {
    return ox_wire_varint(ox_wire_varint(out, field << 3 | 2), size);
}

// The size of a whole field whose number is below 16.
static inline size_t ox_wire_field_size(size_t size) {
    return 1 + ox_wire_varint_size(size) + size;
}

// Most names are short, and a copy of fixed size is a few instructions. Both sides need OX_WIRE_SLACK.
static inline char *ox_wire_copy(char *out, ox_bytes bytes) {
    if (bytes.size <= OX_WIRE_SLACK)
        memcpy(out, bytes.data, OX_WIRE_SLACK);
    else
        memcpy(out, bytes.data, bytes.size);
    return out + bytes.size;
}

static inline char *ox_wire_copy_field(char *out, uint32_t field, ox_bytes bytes) {
    return ox_wire_copy(ox_wire_header(out, field, bytes.size), bytes);
}

static inline ProtobufCBinaryData ox_wire_binary(ox_bytes bytes) {
    return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static inline ox_bytes ox_wire_text(const char *text) {
    return (ox_bytes){text, strlen(text)};
}

// Sets an optional field of a protobuf-c message.
#define OX_WIRE_SET(message, field, ...) ((message).has_##field = 1, (message).field = __VA_ARGS__)

// Appends a tag and a varint: the whole of an integer field, or the start of one that has a length.
static inline void ox_wire_tagged(ox_text *out, uint32_t tag, uint64_t number) {
    if (ox_text_reserve(out, OX_WIRE_HEADER))
        out->size = (size_t)(ox_wire_varint(ox_wire_varint(out->data + out->size, tag), number) - out->data);
}

static inline void ox_wire_integer(ox_text *out, uint32_t field, int64_t number) {
    ox_wire_tagged(out, field << 3, (uint64_t)number);
}

void ox_wire_float(ox_text *out, uint32_t field, float number);
void ox_wire_field(ox_text *out, uint32_t field, ox_bytes bytes);

// What is appended between these two becomes a field. It is moved if it reaches 128 bytes.
size_t ox_wire_begin(ox_text *out, uint32_t field);
void ox_wire_end(ox_text *out, size_t start);

void ox_wire_entry(ox_text *out, uint32_t field, ox_metadata_entry entry);

// Appends the message as a field, or with field 0 appends just its own fields.
void ox_wire_pack(ox_text *out, uint32_t field, const ProtobufCMessage *message);

// The same as ox_wire_begin and ox_wire_end, for a field that may hold large data.
typedef struct {
    size_t start;
    uint64_t spliced_size;
    uint32_t splice_count, length_size;
} ox_wire_frame;

// The contents are moved on closing unless their length takes as many bytes as `likely_size` does.
ox_wire_frame ox_wire_open(ox_encoding *out, uint32_t field, uint64_t likely_size);
void ox_wire_close(ox_encoding *out, ox_wire_frame frame);

// A field that holds the data, which is left where it is if it is large.
void ox_wire_data(ox_encoding *out, uint32_t field, ox_data data, ox_id value);

enum { OX_DATA_LOCATION_EXTERNAL = 1 };

// Sets `stays_inside` of all data, before a model is written with an external file.
void ox_mark_inside(ox_graph *g);
// Whether a tensor's data goes to the external file, and the fields that hold it or say where it is.
bool ox_goes_outside(const ox_graph *g, const ox_encode_options *options, ox_id value);
void ox_write_tensor_data(const ox_graph *g, const ox_encode_options *options, ox_encoding *out, ox_id value);

bool ox_encode_loaded(ox_graph *g, const ox_encode_options *options, ox_encoding *out);

// Gives the data a place in the external file, and returns its offset.
uint64_t ox_wire_external(ox_encoding *out, ox_data data, ox_id value);

#endif
