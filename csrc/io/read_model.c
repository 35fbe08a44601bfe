// The model: its opsets, local functions and metadata, and what each node's op means under them.
#include "inline/inline.h"
#include "io/reader.h"

static ox_id domain_string(ox_reader *r, ox_bytes domain) {
    return ox_bytes_equal(domain, ox_wire_text("ai.onnx")) ? 0 : ox_reader_string(r, domain);
}

static void read_opset(ox_reader *r, ox_id function, ox_bytes message) {
    ox_arena_mark mark = ox_arena_position(&r->g->scratch);
    const Pb__OperatorSetIdProto *opset =
        ox_unpack(r->g, &pb__operator_set_id_proto__descriptor, message, ~0U);
    if (!opset)
        return;
    ox_id key[] = {function, domain_string(r, ox_unpacked_bytes(opset->domain))};
    const void *entry = ox_table_intern(&r->versions, key, sizeof key);
    int version = opset->version < 1 ? 1 : opset->version > INT32_MAX ? INT32_MAX : (int)opset->version;
    if (entry && version > *ox_key_payload(entry, int)) // of two imports, the spec says, the higher holds
        *ox_key_payload(entry, int) = version;
    ox_arena_release(&r->g->scratch, mark);
}

// 0 if the domain is not imported.
static int imported_version(const ox_reader *r, ox_id function, ox_id domain) {
    ox_id key[] = {function, domain};
    const void *entry = ox_table_find(&r->versions, key, sizeof key);
    return entry                 ? *ox_key_payload(entry, int)
           : function == OX_ROOT ? 0
                                 : imported_version(r, OX_ROOT, domain);
}

static int implied_version(ox_reader *r, const char *domain, const char *op) {
    OX_BECAUSE(missing_opset_is_newest);
    if (!r->versions.keys.count && !domain[0])
        ox_refuse_model(r, "it imports no opset for its operator '%s'; it may be truncated", op);
    if (domain[0])
        return strcmp(domain, OX_ML_DOMAIN) == 0 ? OX_NEWEST_ML_OPSET : 0;
    r->implies_opset = true;
    return OX_NEWEST_OPSET;
}

static ox_known_op find_op(ox_reader *r, const ox_id names[3]) {
    const char *domain = ox_reader_text(r, names[0]);
    const char *name = ox_reader_text(r, names[1]);
    int version = imported_version(r, r->function, names[0]);
    if (!version && r->loaded->ir_version >= 3)
        version = implied_version(r, domain, name);
    if (!names[1] || strlen(name) + strlen(domain) !=
                         ox_graph_string(r->g, names[0]).size + ox_graph_string(r->g, names[1]).size)
        ox_fail_damaged(r->g, "the name of an operator");
    version = version ? version : 1;
    ox_op op = ox_op_find(domain, name);
    bool is_known = op != OX_OP_COUNT && version <= (names[0] ? OX_NEWEST_ML_OPSET : OX_NEWEST_OPSET);
    const ox_schema *schema = is_known ? ox_schema_at(op, version) : NULL;
    if (OX_TARGET(early_layer_norm) && is_known && !schema && op == OX_OP_LayerNormalization) {
        schema = &ox_schemas[ox_ops[op].first];
        version = schema->since;
    }
    const void *function = ox_table_find(&r->functions, names, 3 * sizeof *names);
    if (function && (!schema || names[2]))
        schema = *ox_key_payload(function, ox_schema *);
    return (ox_known_op){schema ? schema : ox_schema_open(r->g, domain, name, version), version};
}

ox_known_op ox_read_op(ox_reader *r, ox_bytes domain, ox_bytes name, ox_bytes overload) {
    ox_id key[] = {r->function, domain.size ? domain_string(r, domain) : 0, ox_reader_string(r, name),
                   overload.size ? ox_reader_string(r, overload) : 0};
    const void *entry = r->g->error.status ? NULL : ox_table_intern(&r->ops, key, sizeof key);
    if (!entry)
        return (ox_known_op){0};
    ox_known_op *op = ox_key_payload(entry, ox_known_op);
    if (!op->schema)
        *op = find_op(r, key + 1);
    return *op;
}

// Functions may call those that come after them, so all get their signature and their body's id first.
static void declare_function(ox_reader *r, ox_bytes message) {
    ox_graph *g = r->g;
    ox_id body = g->bodies.count;
    ox_id key[3] = {0};
    ox_field field;
    OX_EACH_FIELD(g, message, field) {
        switch (field.part) {
        case OX_FUNCTION_DOMAIN_FIELD: key[0] = domain_string(r, field.bytes); break;
        case OX_FUNCTION_NAME: key[1] = ox_reader_string(r, field.bytes); break;
        case OX_FUNCTION_OVERLOAD: key[2] = ox_reader_string(r, field.bytes); break;
        case OX_FUNCTION_OPSET_IMPORT: read_opset(r, body, field.bytes); break;
        default: break;
        }
    }
    const ox_schema *open = ox_schema_open(g, ox_reader_text(r, key[0]), ox_reader_text(r, key[1]), 1);
    ox_schema *schema = open ? ox_arena_copy(&g->arena, open, sizeof *open) : NULL;
    const void *entry = schema ? ox_table_intern(&r->functions, key, sizeof key) : NULL;
    if (!entry || !ox_vec_push(&g->error, &g->bodies, (ox_body){0}))
        return;
    if (*ox_key_payload(entry, ox_schema *))
        ox_refuse_model(r, "it defines the function '%s' twice", ox_reader_text(r, key[1]));
    schema->function = body;
    *ox_key_payload(entry, ox_schema *) = schema;
}

static void read_function(ox_reader *r, ox_bytes message) {
    ox_graph *g = r->g;
    OX_VEC(ox_attr) defaults = {0};
    ox_field field;
    r->function = OX_ROOT + 1 + r->loaded->default_attrs.count;
    g->body = r->function;
    OX_EACH_FIELD(g, message, field) {
        ox_attr attr;
        if (field.part == OX_FUNCTION_ATTRIBUTE_PROTO && ox_read_attr(r, field.bytes, &attr))
            (void)ox_vec_push(&g->error, &defaults, attr);
    }
    (void)ox_vec_push(&g->error, &r->loaded->default_attrs,
                      ox_attrs_intern(g, defaults.items, defaults.count));
    ox_free(defaults.items);
    ox_read_body(r, r->function, OX_PART_FUNCTION, message);
}

static ox_bytes kept_string(ox_reader *r, ProtobufCBinaryData text) {
    return (ox_bytes){ox_arena_copy(&r->g->arena, text.data, text.len), text.len};
}

static void read_metadata(ox_reader *r, ox_bytes message, ox_metadata *metadata) {
    ox_arena_mark mark = ox_arena_position(&r->g->scratch);
    const Pb__StringStringEntryProto *entry =
        ox_unpack(r->g, &pb__string_string_entry_proto__descriptor, message, ~0U);
    if (entry)
        (void)ox_vec_push(&r->g->error, metadata,
                          (ox_metadata_entry){kept_string(r, entry->key), kept_string(r, entry->value)});
    ox_arena_release(&r->g->scratch, mark);
}

static void read_model(ox_reader *r, ox_metadata *metadata) {
    ox_graph *g = r->g;
    ox_bytes model = {r->loaded->encoded.data, r->loaded->encoded.size};
    ox_bytes graph = {0};
    ox_field field;
    OX_EACH_FIELD(g, model, field) {
        if (field.number == OX_MODEL_IR_VERSION)
            r->loaded->ir_version = (int64_t)field.integer;
        if (field.number == OX_MODEL_PRODUCER_NAME)
            r->is_ours = ox_bytes_equal(field.bytes, ox_wire_text(OX_PRODUCER));
        if (field.part == OX_MODEL_GRAPH && graph.data)
            ox_refuse_model(r, "it has more than one main graph, as two files joined into one have");
        switch (field.part) {
        case OX_MODEL_GRAPH: graph = field.bytes; break;
        case OX_MODEL_OPSET_IMPORT: read_opset(r, OX_ROOT, field.bytes); break;
        case OX_MODEL_METADATA_PROPS: read_metadata(r, field.bytes, metadata); break;
        case OX_MODEL_FUNCTIONS: declare_function(r, field.bytes); break;
        case OX_MODEL_TRAINING_INFO: ox_read_tensors_in(r, OX_PART_TRAINING, field.bytes, 0); break;
        default: break;
        }
    }
    if (!graph.data)
        ox_refuse_model(r, "it holds no graph: it is truncated, or is not an ONNX model");
    OX_EACH_FIELD(g, model, field) {
        if (field.part == OX_MODEL_FUNCTIONS)
            read_function(r, field.bytes);
    }
    g->opset = imported_version(r, OX_ROOT, 0);
    r->function = OX_ROOT;
    ox_read_body(r, OX_ROOT, OX_PART_GRAPH, graph);
    g->opset = r->implies_opset ? OX_NEWEST_OPSET : g->opset;
    if (r->waiting.count)
        ox_refuse_model(r, "the default of a function's attribute reads '%s', which it does not define",
                        ox_reader_text(r, r->waiting.items[0].name));
    if (r->extents_taken != r->extents.keys.count)
        ox_fail_damaged(g, "a tensor");
    if (r->functions.keys.count && !g->error.status)
        (void)ox_inline_size(g, &g->error); // which finds functions that call themselves
}

bool ox_read_model(ox_graph *g, ox_model_files *files, ox_metadata *metadata) {
    if (!(g->loaded = ox_zeroed(&g->error, 1, sizeof *g->loaded)))
        return false;
    g->loaded->encoded.error = &g->error;
    ox_table_init(&g->loaded->places, &g->arena, sizeof(ox_message_place));
    ox_reader r = {.g = g, .loaded = g->loaded, .files = files, .arena.error = &g->error};
    r.sparse_room = 2 * files->model->size;
    const struct {
        ox_table *table;
        size_t payload_size;
    } tables[] = {{&r.extents, sizeof(ox_extent)}, {&r.stores, sizeof(void *)},
                  {&r.types, sizeof(void *)},      {&r.attrs, sizeof(ox_attr)},
                  {&r.versions, sizeof(int)},      {&r.functions, sizeof(void *)},
                  {&r.ops, sizeof(ox_known_op)}};
    for (uint32_t i = 0; i < OX_COUNT(tables); i++)
        ox_table_init(tables[i].table, &r.arena, tables[i].payload_size);
    if (ox_vec_push(&g->error, &g->loaded->nodes, (ox_loaded_node){0}) && ox_read_skim(&r))
        read_model(&r, metadata);
    for (uint32_t i = 0; i < r.stores.keys.count; i++)
        ox_store_release(*ox_key_payload(r.stores.keys.items[i], ox_store *));
    for (uint32_t i = 0; i < OX_COUNT(tables); i++)
        ox_table_free(tables[i].table);
    ox_free(r.hidden.items);
    ox_free(r.waiting.items);
    ox_arena_free(&r.arena);
    return !g->error.status;
}
