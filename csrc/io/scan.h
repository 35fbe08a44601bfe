// The one place that takes protobuf framing apart. protobuf-c decodes the messages that neither nest nor grow
// large; the others are walked here, field by field, without a copy.
#ifndef OX_IO_SCAN_H
#define OX_IO_SCAN_H

#include "io/wire.h"

// ONNX's numbers for the fields that only the reader frames by hand.
enum {
    OX_MODEL_IR_VERSION = 1,
    OX_MODEL_PRODUCER_NAME = 2,
    OX_MODEL_TRAINING_INFO = 20,
    OX_TRAINING_INITIALIZATION = 1,
    OX_TRAINING_ALGORITHM = 2,
    OX_TRAINING_INITIALIZATION_BINDING = 3,
    OX_TRAINING_UPDATE_BINDING = 4,
    OX_GRAPH_QUANTIZATION_ANNOTATION = 14,
    OX_GRAPH_SPARSE_INITIALIZER = 15,
    OX_NODE_OVERLOAD = 8,
    OX_NODE_DEVICE_CONFIGURATIONS = 10,
    OX_DEVICES_SHARDING_SPEC = 2,
    OX_ATTRIBUTE_SPARSE_TENSORS = 23,
    OX_TENSOR_FLOAT_DATA = 4,
    OX_TENSOR_INT32_DATA = 5,
    OX_TENSOR_INT64_DATA = 7,
    OX_TENSOR_DOUBLE_DATA = 10,
    OX_TENSOR_UINT64_DATA = 11,
    OX_TENSOR_DATA_LOCATION = 14,
    OX_SPARSE_VALUES = 1,
    OX_SPARSE_INDICES = 2,
    OX_ANNOTATION_TENSOR_NAME = 1,
    OX_ANNOTATION_QUANT_PARAMETER_TENSOR_NAMES = 2,
};

enum {
    OX_FIELD_NUMBERS = 32, // ONNX's are all below it, so a uint32 holds a set of them
    OX_TENSOR_TYPED_FIELDS = 1 << OX_TENSOR_FLOAT_DATA | 1 << OX_TENSOR_INT32_DATA |
        1 << OX_TENSOR_INT64_DATA | 1 << OX_TENSOR_DOUBLE_DATA | 1 << OX_TENSOR_UINT64_DATA,
    OX_LONGEST_HEAD = 20,                              // a tag and a number
    OX_DEEPEST_MESSAGE = 3 * (OX_MAX_NESTING + 1) + 6, // a graph, a node and an attribute for each level
};

typedef struct {
    uint32_t number;
    uint32_t part;    // the number if the field is length-delimited, or else 0
    uint64_t integer; // of a varint field
    ox_bytes bytes;   // the contents of any other
    const char *start;
} ox_field;

static inline bool ox_field_is_in(const ox_field *field, uint32_t numbers) {
    return field->number < OX_FIELD_NUMBERS && numbers >> field->number & 1;
}

// The field with its tag.
static inline ox_bytes ox_field_whole(const ox_field *field) {
    return (ox_bytes){field->start, (size_t)(field->bytes.data - field->start) + field->bytes.size};
}

// Reads up to a field's contents, which need not be there. False if it is malformed or cut short.
bool ox_scan_any_head(ox_bytes rest, ox_field *field);
static inline bool ox_scan_head(ox_bytes rest, ox_field *field) {
    const uint8_t *head = (const uint8_t *)rest.data;
    if (rest.size < 2 || (head[0] & 0x87) != 2 || head[0] == 2 || head[1] & 0x80)
        return ox_scan_any_head(rest, field);
    *field = (ox_field){head[0] >> 3, head[0] >> 3, 0, {rest.data + 2, head[1]}, rest.data};
    return true;
}

typedef struct {
    ox_bytes rest;
    ox_graph *g; // takes the error
} ox_scanner;

OX_COLD bool ox_fail_damaged(ox_graph *g, const char *what);

// Takes the next field. False at the end, and once the graph has an error.
static inline bool ox_scan(ox_scanner *scanner, ox_field *field) {
    ox_bytes rest = scanner->rest;
    if (!rest.size || scanner->g->error.status)
        return false;
    if (!ox_scan_head(rest, field) ||
        field->bytes.size > rest.size - (size_t)(field->bytes.data - rest.data)) {
        ox_fail_damaged(scanner->g, "a field");
        return false;
    }
    size_t size = ox_field_whole(field).size;
    scanner->rest = (ox_bytes){rest.data + size, rest.size - size};
    return true;
}

#define OX_EACH_FIELD(g, message, field) for (ox_scanner scanner = {message, g}; ox_scan(&scanner, &(field));)

// Decodes those of a message's fields whose numbers are in the set. The result is in the scratch arena.
void *ox_unpack(ox_graph *g, const ProtobufCMessageDescriptor *type, ox_bytes message, uint32_t numbers);

static inline ox_bytes ox_unpacked_bytes(ProtobufCBinaryData binary) {
    return (ox_bytes){binary.data ? (const char *)binary.data : "", binary.len};
}

static inline bool ox_bytes_equal(ox_bytes a, ox_bytes b) {
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

// Where tensors and the names of values lie in a model.
typedef enum {
    OX_PART_OTHER,
    OX_PART_MODEL,
    OX_PART_TRAINING,
    OX_PART_FUNCTION,
    OX_PART_GRAPH,
    OX_PART_NODE,
    OX_PART_ATTRIBUTE,
    OX_PART_SPARSE,
    OX_PART_TENSOR,
    OX_PART_NAME, // from here on, they hold no tensor
    OX_PART_NAMED,
    OX_PART_ANNOTATION,
    OX_PART_PARAMETER,
    OX_PART_BINDING,
    OX_PART_DEVICES,
    OX_PART_COUNT,
} ox_part;

extern const uint8_t ox_parts[OX_PART_COUNT][OX_FIELD_NUMBERS];

static inline ox_part ox_part_of(ox_part message, const ox_field *field) {
    return field->part < OX_FIELD_NUMBERS ? ox_parts[message][field->part] : OX_PART_OTHER;
}

static inline bool ox_part_has_tensors(ox_part part) {
    return part != OX_PART_OTHER && part < OX_PART_NAME;
}

// Writes the fields of a part of a loaded model.
void ox_rewrite(ox_graph *g, const ox_encode_options *options, ox_encoding *out, ox_part part,
                ox_bytes message);

OX_COLD bool ox_fail_nesting(ox_graph *g);

#endif
