#include "rewrite/merge.h"

#include "io/store.h"
#include "rewrite/constant.h"

enum { LARGEST_COMPARED = 16 << 20, SAMPLE = 64, MOST_NODE_INPUTS = 60 };

void ox_merger_init(ox_merger *merger, ox_graph *g, ox_arena *arena) {
    merger->g = g;
    ox_table_init(&merger->nodes, arena, sizeof(ox_id));
    ox_table_init(&merger->data, arena, sizeof(ox_id));
    ox_table_init(&merger->sizes, arena, sizeof(ox_id));
}

void ox_merger_free(ox_merger *merger) {
    ox_table_free(&merger->nodes);
    ox_table_free(&merger->data);
    ox_table_free(&merger->sizes);
}

static ox_id first_with(ox_graph *g, ox_table *table, const void *key, size_t size, ox_id value) {
    const void *entry = ox_table_intern(table, key, size);
    ox_id *first = entry ? ox_key_payload(entry, ox_id) : &value;
    if (!*first || !ox_value_is_reusable(g, *first) || ox_value_at(g, *first)->kind == OX_VALUE_NONE)
        *first = value;
    return *first;
}

bool ox_is_deterministic(const ox_schema *schema) {
    return !(schema->flags & (OX_SCHEMA_RANDOM | OX_SCHEMA_NO_RULE | OX_SCHEMA_OPEN)) &&
           !(schema->domain[0] && strstr(schema->name, "Dropout"));
}

// Without those that only spell out a default, and in one order.
static ox_id plain_attrs(ox_graph *g, const ox_node *node) {
    ox_attr kept[OX_MAX_FORMAL_ATTRS];
    uint32_t count = 0;
    if (ox_attrs_count(node->attrs) > OX_COUNT(kept))
        return ox_key_id(node->attrs);
    for (uint32_t i = 0; i < ox_attrs_count(node->attrs); i++) {
        if (ox_is_default(node->schema, &node->attrs[i]))
            continue;
        uint32_t place = count++;
        for (; place && strcmp(kept[place - 1].name, node->attrs[i].name) > 0; place--)
            kept[place] = kept[place - 1];
        kept[place] = node->attrs[i];
    }
    bool is_plain = count == 1 && ox_attrs_count(node->attrs) == 1;
    const ox_attr *attrs = is_plain ? node->attrs : ox_attrs_intern(g, kept, count);
    return attrs ? ox_key_id(attrs) : 0;
}

ox_id ox_merge_node(ox_merger *merger, ox_id value) {
    enum { HEAD = 4 };
    ox_graph *g = merger->g;
    const ox_node *node = ox_node_at(g, ox_value_at(g, value)->origin);
    if (!ox_is_deterministic(node->schema) || node->input_count > MOST_NODE_INPUTS)
        return value;
    ox_id key[HEAD + MOST_NODE_INPUTS];
    key[0] = (ox_id)(node->schema - ox_schemas);
    key[1] = node->attrs ? plain_attrs(g, node) : 0;
    key[2] = node->output_count;
    key[3] = value - node->first_output;
    for (uint32_t i = 0; i < node->input_count; i++)
        key[HEAD + i] = ox_node_inputs(g, node)[i];
    // Which zero or NaN a Max or Min gives depends on the order.
    ox_op op = node->schema->op;
    if (node->input_count == 2 && key[HEAD] > key[HEAD + 1] && op != OX_OP_Max && op != OX_OP_Min &&
        ox_is_commutative(op)) {
        key[HEAD] = key[HEAD + 1];
        key[HEAD + 1] = ox_node_inputs(g, node)[0];
    }
    ox_id first = first_with(g, &merger->nodes, key, (HEAD + node->input_count) * sizeof *key, value);
    // One may have been declared to have a rank or a dtype.
    const ox_type *type = ox_type_of(g, value);
    return type->rank == ox_type_of(g, first)->rank && type->dtype == ox_type_of(g, first)->dtype ? first
                                                                                                  : value;
}

ox_id ox_merge_sizes(ox_merger *merger, ox_id value) {
    const ox_value *size = ox_value_at(merger->g, value);
    ox_id key[] = {ox_key_id(size->type), ox_key_id(size->content)};
    return first_with(merger->g, &merger->sizes, key, sizeof key, value);
}

void ox_prefer_sizes(ox_merger *merger, ox_id value, ox_id better) {
    const ox_value *size = ox_value_at(merger->g, value);
    const void *entry = ox_table_find(
        &merger->sizes, (ox_id[]){ox_key_id(size->type), ox_key_id(size->content)}, 2 * sizeof(ox_id));
    if (entry)
        *ox_key_payload(entry, ox_id) = better;
}

// A hash that equal data shares and that costs little; 0 if there is none.
static uint64_t cheap_hash(const ox_merger *merger, ox_id value) {
    ox_graph *g = merger->g;
    ox_data data = *ox_data_of(g, value);
    if (ox_data_is_costly(&data))
        return 0;
    if (data.size / 2 < SAMPLE || !data.source) {
        ox_memory_sink copy =
            ox_memory_sink_at(data.source ? ox_arena_alloc(&g->scratch, data.size) : NULL, &g->error);
        const void *bytes = data.source ? copy.next : data.bytes;
        return bytes && (!data.source || ox_data_stream(&data, &copy.sink)) ? ox_hash_bytes(bytes, data.size)
                                                                            : 0;
    }
    char sample[SAMPLE];
    if (data.size > LARGEST_COMPARED)
        return 0;
    if (ox_store_sample(data.source, data.size / 2, sample, SAMPLE, &g->error))
        return ox_hash_bytes(sample, SAMPLE);
    uint64_t known = merger->known_hash ? merger->known_hash(data.source, &g->error) : 0;
    if (known || data.size > OX_LARGEST_READ)
        return known;
    ox_hashing_sink hash = ox_hashing_sink_before(NULL, &g->error);
    return ox_data_stream(&data, &hash.sink) ? ox_fingerprint_result(&hash.state) : 0;
}

ox_id ox_merge_data(ox_merger *merger, ox_id value) {
    ox_graph *g = merger->g;
    if (ox_value_at(g, value)->kind != OX_VALUE_DATA || ox_type_of(g, value)->kind != OX_TYPE_TENSOR)
        return value;
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    ox_data data = *ox_data_of(g, value);
    uint64_t key[] = {cheap_hash(merger, value), ox_key_id(ox_type_of(g, value)), data.size, data.layout};
    ox_id first = key[0] && !g->error.status ? first_with(g, &merger->data, key, sizeof key, value) : value;
    if (first != value) {
        const void *bytes = ox_constant_bytes(g, value, &g->scratch);
        const void *other = bytes ? ox_constant_bytes(g, first, &g->scratch) : NULL;
        first = other && memcmp(bytes, other, data.size) == 0 ? first : value;
    }
    ox_arena_release(&g->scratch, mark);
    return first;
}
