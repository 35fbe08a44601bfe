// A model repeats its layers, and with them its views. So a call that took a node or two is remembered by
// the input's type and the arguments, and the next one like it is a copy of those nodes.
#include "base/hash.h"
#include "tensor/tensor.h"

enum { REMEMBER_AFTER_NODES = 32, CACHE_BITS = 7 };

struct ox_cached_call {
    ox_tensor_key key;
    ox_id first, result; // `first` is 0 unless it took two nodes
    const ox_type *type; // of the result, before any later declaration
};

static void add_word(ox_tensor_key *key, uint64_t word) {
    if (key->count < OX_COUNT(key->words))
        key->words[key->count] = word;
    key->count++;
    key->hash = (key->hash + word) * OX_HASH_MULTIPLIER;
}

void ox_tensor_key_start(ox_tensor_key *key, const ox_graph *g, ox_id input, const void *function) {
    key->count = 0;
    key->hash = 0;
    key->kinds = 0;
    key->size_uses = g->size_uses;
    add_word(key, (uintptr_t)ox_type_of(g, input));
    add_word(key, (uintptr_t)function);
}

void ox_tensor_key_add(ox_tensor_key *key, uint32_t tag, const ox_operand *argument) {
    bool is_number = argument->kind == OX_ARG_INTEGER && ox_sym_is_const(argument->integer);
    enum { ABSENT = 1, NUMBER, LIST, KIND_BITS = 4 };
    uint32_t kind = ABSENT;
    if (is_number || argument->kind == OX_ARG_SYM) {
        kind = NUMBER;
        add_word(key, (uint64_t)argument->sym);
    } else if (argument->kind == OX_ARG_SYMS && argument->count < OX_COUNT(key->words)) {
        kind = LIST;
        add_word(key, argument->count);
        for (uint32_t i = 0; i < argument->count; i++)
            add_word(key, (uint64_t)argument->syms[i]);
    } else if (ox_tensor_given(argument)) {
        key->count = UINT16_MAX;
    }
    if (key->kinds >> (64 - KIND_BITS))
        key->count = UINT16_MAX;
    key->kinds = key->kinds << KIND_BITS | tag << 2 | kind;
}

static struct ox_cached_call *entry_for(const ox_graph *g, const ox_tensor_key *key) {
    return &g->cached_calls[(key->hash + key->kinds) * OX_HASH_MULTIPLIER >> (64 - CACHE_BITS)];
}

ox_results ox_tensor_repeat_node(ox_graph *g, ox_id model, ox_id input) {
    enum { MOST_INPUTS = 5 }; // those of a Slice
    const ox_node *node = ox_tensor_node_of(g, model);
    ox_id inputs[MOST_INPUTS] = {input};
    for (uint32_t i = 1; i < node->input_count && i < MOST_INPUTS; i++)
        inputs[i] = ox_node_inputs(g, node)[i];
    return ox_append(
        g, &(ox_node_spec){node->schema, node->attrs, inputs, node->input_count, node->output_count, true});
}

ox_results ox_tensor_recall(ox_graph *g, const ox_tensor_key *key, ox_id input) {
    const struct ox_cached_call *entry =
        g->cached_calls && key->count <= OX_COUNT(key->words) ? entry_for(g, key) : NULL;
    bool matches = entry && entry->key.count == key->count && entry->key.kinds == key->kinds;
    for (uint32_t i = 0; matches && i < key->count; i++)
        matches = entry->key.words[i] == key->words[i];
    if (!matches || !ox_value_is_visible(g, entry->result))
        return (ox_results){0};
    if (entry->first)
        input = ox_result(ox_tensor_repeat_node(g, entry->first, input), 0);
    ox_results results = ox_tensor_repeat_node(g, entry->result, input);
    if (results.count == 1 && ox_type_of(g, results.ids[0]) != entry->type)
        ox_tensor_retype(g, results.ids[0], entry->type);
    return results;
}

void ox_tensor_remember(ox_graph *g, const ox_tensor_key *key, ox_id input, ox_results results) {
    const ox_value *result = ox_value_at(g, ox_result(results, 0));
    if (g->nodes.count < REMEMBER_AFTER_NODES || key->count > OX_COUNT(key->words) || g->error.status ||
        result->kind != OX_VALUE_NODE || !input ||
        key->size_uses != g->size_uses) // a copy would not note its use
        return;
    const ox_node *node = ox_node_at(g, result->origin);
    if (!node->input_count || node->output_count != results.count)
        return;
    ox_id first = ox_node_inputs(g, node)[0] == input ? 0 : ox_node_inputs(g, node)[0];
    // As in `x[:, None, 1:]`: the new axes come last, and the types of both nodes are simply inferred.
    bool adds_axes = node->schema->op == OX_OP_Unsqueeze && ox_value_at(g, first)->kind == OX_VALUE_NODE;
    const ox_node *before = adds_axes ? ox_tensor_node_of(g, first) : NULL;
    if (first && !(before && before->input_count && ox_node_inputs(g, before)[0] == input))
        return;
    if (!g->cached_calls)
        g->cached_calls = ox_zeroed(&g->error, 1 << CACHE_BITS, sizeof *g->cached_calls);
    if (g->cached_calls)
        *entry_for(g, key) = (struct ox_cached_call){*key, first, ox_result(results, 0), result->type};
}

ox_results ox_tensor_lower_or_repeat(ox_graph *g, const ox_tensor_function *function, const ox_operand *args,
                                     size_t count) {
    ox_id input = args[0].kind == OX_ARG_VALUE ? args[0].id : 0;
    ox_tensor_key key;
    ox_tensor_key_start(&key, g, input, function);
    for (size_t i = 1; i < count; i++) {
        bool is_flag = args[i].kind == OX_ARG_BOOL;
        ox_operand argument = is_flag ? ox_arg_int(args[i].integer) : args[i];
        ox_tensor_key_add(&key, is_flag, &argument);
    }
    ox_results results = input ? ox_tensor_recall(g, &key, input) : (ox_results){0};
    if (results.count)
        return results;
    if (function->split) {
        results = function->split(g, args);
    } else {
        ox_id value = function->lower(g, function->variant, args);
        results.ids = ox_arena_copy(&g->scratch, &value, sizeof value);
        results.count = results.ids != NULL;
    }
    if (g->error.status)
        return (ox_results){0};
    ox_tensor_remember(g, &key, input, results);
    return results;
}
