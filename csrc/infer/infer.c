// The driver. A model repeats its layers, so most calls are answered from a memo of earlier ones.
#include "base/hash.h"
#include "infer/rule.h"

enum { MEMO_AFTER_NODES = 32, MEMO_INPUTS = 5, MEMO_OUTPUTS = 4, MEMO_SLOT_BITS = 12, MEMO_ENTRIES = 512 };

typedef struct {
    const ox_schema *schema;
    const ox_attr *attrs;
    uint32_t input_count, output_count;
    ox_fact facts[MEMO_INPUTS + MEMO_OUTPUTS]; // the inputs, and right after them the outputs
    uint8_t node_flags;
} memo_entry;

// Many slots keep collisions rare; entries are handed out in turn, which keeps the used ones together.
struct ox_memo {
    uint32_t last_entry;
    uint16_t slots[1 << MEMO_SLOT_BITS]; // entry 0 matches nothing
    memo_entry entries[MEMO_ENTRIES];
};

static void finish_output(ox_rule *r, uint32_t output) {
    ox_fact *fact = &r->call->outputs[output];
    if (!fact->type) {
        const ox_schema *schema = r->call->schema;
        const ox_formal *formal = ox_formal_at(schema->outputs, schema->output_count, output);
        const ox_type_set *set = &ox_type_sets[formal->types];
        bool is_tensor = set->tensor && !set->sequence && !set->optional;
        fact->type =
            is_tensor ? ox_type_tensor(r->g, ox_out_dtype(r, output), OX_NO_RANK, NULL) : r->g->unknown_type;
    }
    for (int i = 0; i < fact->type->rank; i++) {
        if (fact->type->dims[i] == OX_UNKNOWN) {
            fact->type = ox_type_with_symbols(r->g, fact->type);
            r->call->has_new_symbols = true;
        }
    }
}

static bool apply_rule(ox_inference *call) {
    ox_graph *g = call->g;
    const ox_schema *schema = call->schema;
    bool is_open = schema->op == OX_OP_COUNT;
    call->node_flags = 0;
    call->has_new_symbols = false;
    for (uint32_t i = 0; i < call->output_count; i++)
        call->outputs[i] = (ox_fact){is_open ? g->unknown_type : NULL, NULL};
    if (is_open)
        return true;
    ox_rule rule = {
        g,  &g->syms, call, call->attrs, schema->op, schema->since, call->input_count, call->output_count,
        {0}};
    ox_arena_mark mark = ox_arena_position(&g->scratch);
    if (ox_check_signature(&rule) && !(schema->flags & OX_SCHEMA_NO_RULE))
        ox_rules[rule.op](&rule);
    for (uint32_t i = 0; i < call->output_count && !ox_failed(&rule); i++)
        finish_output(&rule, i);
    ox_arena_release(&g->scratch, mark);
    return !ox_failed(&rule);
}

// What a body gives depends on which bodies are open, which is no part of the key.
static bool has_body(const ox_attr *attrs) {
    for (uint32_t i = 0; i < ox_attrs_count(attrs); i++)
        if (attrs[i].kind == OX_ATTR_GRAPH)
            return true;
    return false;
}

// An absent input has no type here, to tell it from one of unknown type.
static inline ox_fact key_of(const ox_value *values, ox_id input) {
    return input ? (ox_fact){values[input].type, values[input].content} : (ox_fact){NULL, NULL};
}

static inline uint32_t slot_of(const ox_inference *call, uint32_t input_count) {
    uint64_t hash = (uintptr_t)call->schema + 3 * (uintptr_t)call->attrs;
    for (uint32_t i = 0; i < input_count; i++) {
        const ox_value *value = ox_value_at(call->g, call->inputs[i]);
        hash = hash * 9 + (uintptr_t)value->type + 5 * (uintptr_t)value->content;
    }
    return (uint32_t)(hash * OX_HASH_MULTIPLIER >> (64 - MEMO_SLOT_BITS));
}

static bool remember(const ox_inference *call) {
    ox_graph *g = call->g;
    if (!g->memo) {
        if (!(g->memo = ox_resize(&g->error, NULL, sizeof *g->memo)))
            return false;
        memset(g->memo, 0, offsetof(struct ox_memo, entries[1]));
    }
    uint32_t index = g->memo->last_entry = g->memo->last_entry % (MEMO_ENTRIES - 1) + 1;
    g->memo->slots[slot_of(call, call->input_count)] = (uint16_t)index;
    memo_entry *entry = &g->memo->entries[index];
    entry->schema = call->schema;
    entry->attrs = call->attrs;
    entry->input_count = call->input_count;
    entry->output_count = call->output_count;
    entry->node_flags = call->node_flags;
    for (uint32_t i = 0; i < call->input_count; i++)
        entry->facts[i] = key_of(g->values.items, call->inputs[i]);
    memcpy(entry->facts + call->input_count, call->outputs, call->output_count * sizeof(ox_fact));
    return true;
}

static OX_NEVER_INLINE bool infer_afresh(ox_inference *call) {
    if (!apply_rule(call))
        return false;
    bool is_memorable = call->g->nodes.count >= MEMO_AFTER_NODES && call->input_count <= MEMO_INPUTS &&
                        call->output_count && call->output_count <= MEMO_OUTPUTS && !call->has_new_symbols &&
                        !has_body(call->attrs);
    return !is_memorable || remember(call);
}

static OX_ALWAYS_INLINE bool recall(ox_inference *call, uint32_t input_count) {
    const struct ox_memo *memo = call->g->memo;
    const memo_entry *entry = &memo->entries[memo->slots[slot_of(call, input_count)]];
    if (entry->schema != call->schema || entry->attrs != call->attrs || entry->input_count != input_count ||
        entry->output_count != call->output_count)
        return infer_afresh(call);
    for (uint32_t i = 0; i < input_count; i++) {
        ox_fact key = key_of(call->g->values.items, call->inputs[i]);
        if (entry->facts[i].type != key.type || entry->facts[i].content != key.content)
            return infer_afresh(call);
    }
    call->node_flags = entry->node_flags;
    call->has_new_symbols = false;
    call->outputs[0] = entry->facts[input_count];
    if (OX_UNLIKELY(entry->output_count > 1))
        for (uint32_t i = 1; i < entry->output_count; i++)
            call->outputs[i] = entry->facts[input_count + i];
    return true;
}

static OX_NEVER_INLINE bool recall_any(ox_inference *call) {
    return recall(call, call->input_count);
}

bool ox_infer(ox_inference *call) {
    if (!call->g->memo)
        return infer_afresh(call);
    // The usual counts get code of their own, without loops.
    return call->input_count == 2   ? recall(call, 2)
           : call->input_count == 1 ? recall(call, 1)
                                    : recall_any(call);
}
