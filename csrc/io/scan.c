#include "io/scan.h"

enum { VARINT, FIXED64, DELIMITED, FIXED32 = 5 };

const uint8_t ox_parts[OX_PART_COUNT][OX_FIELD_NUMBERS] = {
    [OX_PART_MODEL] = {[OX_MODEL_GRAPH] = OX_PART_GRAPH,
                       [OX_MODEL_TRAINING_INFO] = OX_PART_TRAINING,
                       [OX_MODEL_FUNCTIONS] = OX_PART_FUNCTION},
    [OX_PART_TRAINING] = {[OX_TRAINING_INITIALIZATION] = OX_PART_GRAPH,
                          [OX_TRAINING_ALGORITHM] = OX_PART_GRAPH,
                          [OX_TRAINING_INITIALIZATION_BINDING] = OX_PART_BINDING,
                          [OX_TRAINING_UPDATE_BINDING] = OX_PART_BINDING},
    [OX_PART_FUNCTION] = {[OX_FUNCTION_NODE] = OX_PART_NODE,
                          [OX_FUNCTION_ATTRIBUTE_PROTO] = OX_PART_ATTRIBUTE},
    [OX_PART_GRAPH] = {[OX_GRAPH_NODE] = OX_PART_NODE,
                       [OX_GRAPH_INITIALIZER] = OX_PART_TENSOR,
                       [OX_GRAPH_INPUT] = OX_PART_NAMED,
                       [OX_GRAPH_OUTPUT] = OX_PART_NAMED,
                       [OX_GRAPH_VALUE_INFO] = OX_PART_NAMED,
                       [OX_GRAPH_QUANTIZATION_ANNOTATION] = OX_PART_ANNOTATION,
                       [OX_GRAPH_SPARSE_INITIALIZER] = OX_PART_SPARSE},
    [OX_PART_NODE] = {[OX_NODE_INPUT] = OX_PART_NAME,
                      [OX_NODE_OUTPUT] = OX_PART_NAME,
                      [OX_NODE_ATTRIBUTE] = OX_PART_ATTRIBUTE,
                      [OX_NODE_DEVICE_CONFIGURATIONS] = OX_PART_DEVICES},
    [OX_PART_ATTRIBUTE] = {[OX_ATTRIBUTE_T] = OX_PART_TENSOR,
                           [OX_ATTRIBUTE_G] = OX_PART_GRAPH,
                           [OX_ATTRIBUTE_TENSORS] = OX_PART_TENSOR,
                           [OX_ATTRIBUTE_GRAPHS] = OX_PART_GRAPH,
                           [OX_ATTRIBUTE_SPARSE_TENSOR] = OX_PART_SPARSE,
                           [OX_ATTRIBUTE_SPARSE_TENSORS] = OX_PART_SPARSE},
    [OX_PART_SPARSE] = {[OX_SPARSE_VALUES] = OX_PART_TENSOR, [OX_SPARSE_INDICES] = OX_PART_TENSOR},
    [OX_PART_TENSOR] = {[OX_TENSOR_NAME] = OX_PART_NAME},
    [OX_PART_NAMED] = {[OX_VALUE_INFO_NAME] = OX_PART_NAME}, // a sharding spec begins in the same way
    [OX_PART_ANNOTATION] = {[OX_ANNOTATION_TENSOR_NAME] = OX_PART_NAME,
                            [OX_ANNOTATION_QUANT_PARAMETER_TENSOR_NAMES] = OX_PART_PARAMETER},
    [OX_PART_PARAMETER] = {[OX_ENTRY_VALUE] = OX_PART_NAME},
    [OX_PART_BINDING] = {[OX_ENTRY_KEY] = OX_PART_NAME, [OX_ENTRY_VALUE] = OX_PART_NAME},
    [OX_PART_DEVICES] = {[OX_DEVICES_SHARDING_SPEC] = OX_PART_NAMED},
};

static bool take_varint(ox_bytes *rest, uint64_t *number) {
    *number = 0;
    for (unsigned shift = 0; shift < 64 && rest->size; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data++;
        rest->size--;
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool ox_scan_any_head(ox_bytes rest, ox_field *field) {
    *field = (ox_field){.start = rest.data};
    uint64_t tag;
    uint64_t size = 0;
    if (!take_varint(&rest, &tag) || tag > UINT32_MAX || tag >> 3 == 0)
        return false;
    field->number = (uint32_t)tag >> 3;
    switch (tag & 7) {
    case VARINT:
        if (!take_varint(&rest, &field->integer))
            return false;
        break;
    case DELIMITED:
        if (!take_varint(&rest, &size) || size > SIZE_MAX / 2)
            return false;
        field->part = field->number;
        break;
    case FIXED64: size = 8; break;
    case FIXED32: size = 4; break;
    default: return false;
    }
    field->bytes = (ox_bytes){rest.data, (size_t)size};
    return true;
}

bool ox_fail_damaged(ox_graph *g, const char *what) {
    return ox_fail(&g->error, OX_E_MODEL, "it is damaged, or is not an ONNX model: %s is malformed", what);
}

bool ox_fail_nesting(ox_graph *g) {
    return ox_fail(&g->error, OX_E_MODEL, "its subgraphs are nested past the depth limit of %d",
                   OX_MAX_NESTING);
}

// protobuf-c merges repeated messages in quadratic space, so it gets no more than honest input needs.
enum { MOST_GROWTH = 128, LEAST_ALLOWANCE = 4096 };

typedef struct {
    ox_arena *arena;
    uint64_t allowance;
} capped_arena;

static void *allocate(void *context, size_t size) {
    capped_arena *capped = context;
    if (size > capped->allowance)
        return NULL;
    capped->allowance -= size;
    return ox_arena_alloc(capped->arena, size);
}

static void keep(void *context, void *block) {
    (void)context;
    (void)block;
}

// The fields in the set: in place if they lie side by side.
static ox_bytes select_fields(ox_graph *g, ox_bytes message, uint32_t numbers) {
    ox_bytes run = {message.data, 0};
    bool is_one_run = true;
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        if (!ox_field_is_in(&field, numbers))
            continue;
        run.data = run.size ? run.data : field.start;
        is_one_run &= run.data + run.size == field.start;
        run.size += ox_field_whole(&field).size;
    }
    if (is_one_run)
        return run;
    ox_memory_sink copy = ox_memory_sink_at(ox_arena_alloc(&g->scratch, run.size), &g->error);
    run.data = copy.next;
    OX_EACH_FIELD(g, message, field) {
        if (ox_field_is_in(&field, numbers))
            copy.sink.write(&copy.sink, field.start, ox_field_whole(&field).size);
    }
    return run;
}

void *ox_unpack(ox_graph *g, const ProtobufCMessageDescriptor *type, ox_bytes message, uint32_t numbers) {
    ox_bytes fields = select_fields(g, message, numbers);
    if (g->error.status)
        return NULL;
    capped_arena capped = {&g->scratch, (uint64_t)fields.size * MOST_GROWTH + LEAST_ALLOWANCE};
    ProtobufCAllocator allocator = {allocate, keep, &capped};
    void *unpacked = protobuf_c_message_unpack(type, &allocator, fields.size, (const uint8_t *)fields.data);
    if (!unpacked)
        ox_fail(&g->error, OX_E_MODEL, "it is damaged, or is not an ONNX model: one %s is malformed",
                type->short_name);
    return unpacked;
}
