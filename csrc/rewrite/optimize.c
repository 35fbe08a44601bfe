#include "rewrite/optimize.h"

#include "rewrite/slots.h"
#include "trace/guard.h"
#include "trace/live.h"

// In the order in which they are tried.
#define FAMILIES(F)          \
    F(ox_clean_no_ops)       \
    F(ox_clean_sizes)        \
    F(ox_clean_constants)    \
    F(ox_clean_reshapes)     \
    F(ox_clean_layout)       \
    F(ox_clean_elementwise)  \
    F(ox_fuse_quantized)     \
    F(ox_fuse_norms)         \
    F(ox_fuse_gelu)          \
    F(ox_fuse_rotary)        \
    F(ox_fuse_attention)     \
    F(ox_runtime_attention)  \
    F(ox_attention_layout)   \
    F(ox_attention_reshapes) \
    F(ox_clean_layers)       \
    F(ox_runtime_residuals)

#define DECLARE(family) extern const ox_family family;
#define LIST(family) &(family),
FAMILIES(DECLARE)
const ox_family *const ox_families[] = {FAMILIES(LIST) NULL};

// So that a pass ends, whatever its rules do.
enum { DEEPEST = 24, REWRITES_PER_NODE = 200 };

enum { MUST_BE_EXACT = 1, FEEDS_GUARD = 2, SHOWS_SIGN = 4 };

struct ox_rule_link {
    uint32_t rule;
    struct ox_rule_link *next;
};

struct ox_value_state {
    ox_id simplest;  // 0 until the rules have seen it
    ox_id successor; // stands for it as an output
    int32_t readers;
    bool is_measured; // by a guard
};

// ---- The rules of a pass

static void link_op(ox_optimizer *o, uint32_t op, uint32_t rule) {
    struct ox_rule_link *link =
        o->by_op[op] && o->by_op[op]->rule == rule ? NULL : ox_arena_array(&o->arena, struct ox_rule_link, 1);
    if (link) {
        *link = (struct ox_rule_link){rule, o->by_op[op]};
        o->by_op[op] = link;
    }
}

static void link_rule(ox_optimizer *o, const ox_term *term, uint32_t rule) {
    for (uint32_t i = 0; i < term->op_count; i++)
        link_op(o, term->ops[i]->op, rule);
    for (uint32_t i = 0; i < (term->kind == OX_TERM_EITHER ? term->count : term->may_be_skipped); i++)
        link_rule(o, term->parts[i], rule);
    for (uint32_t op = 0; term->kind == OX_TERM_ANY && op < OX_OP_COUNT; op++)
        if (!ox_schemas[ox_ops[op].first].domain[0])
            link_op(o, op, rule);
}

static void choose_rules(ox_optimizer *o) {
    ox_error *error = o->arena.error;
    for (const ox_family *const *family = ox_families; *family; family++) {
        if (!((*family)->stages & o->stage) || ((*family)->is_for_runtime && o->target != OX_FOR_RUNTIME))
            continue;
        for (const ox_rewrite *const *rule = (*family)->rules; *rule && !error->status; rule++)
            (void)ox_vec_push(
                error, &o->rules,
                (ox_active_rule){*rule, *family, ox_pattern_parse(&o->arena, (*rule)->pattern), 0});
    }
    for (uint32_t i = o->rules.count; i-- && !error->status;)
        link_rule(o, o->rules.items[i].pattern.root, i);
}

// ---- Rewriting a value

// NULL if out of memory.
static struct ox_value_state *state_of(ox_optimizer *o, ox_id value) {
    if (value >= o->values.count) {
        if (!ox_vec_reserve(o->arena.error, &o->values, value + 1 - o->values.count) || !o->values.items)
            return NULL;
        memset(o->values.items + o->values.count, 0,
               (o->values.capacity - o->values.count) * sizeof *o->values.items);
        o->values.count = o->values.capacity;
    }
    return &o->values.items[value];
}

static void add_readers(ox_optimizer *o, ox_id value, int32_t count) {
    struct ox_value_state *state = state_of(o, value);
    if (state)
        state->readers += count;
}

uint32_t ox_reader_count(const ox_match *m, ox_id value) {
    const ox_optimizer *o = m->context;
    return value < o->values.count && o->values.items[value].readers > 0
               ? (uint32_t)o->values.items[value].readers
               : 0;
}

void ox_supersede(ox_match *m, ox_id value, ox_id successor) {
    struct ox_value_state *state = state_of(m->context, value);
    if (state)
        state->successor = successor;
}

static ox_id successor_of(const ox_optimizer *o, ox_id value) {
    return value < o->values.count ? o->values.items[value].successor : 0;
}

bool ox_is_superseded(const ox_match *m, ox_id value) {
    return successor_of(m->context, value) != 0;
}

bool ox_must_be_exact(const ox_match *m) {
    return ((const ox_optimizer *)m->context)->marks & MUST_BE_EXACT;
}

bool ox_shows_sign_of_zero(const ox_match *m) {
    return ((const ox_optimizer *)m->context)->marks & SHOWS_SIGN;
}

bool ox_is_replacement(const ox_match *m) {
    return ((const ox_optimizer *)m->context)->depth > 1;
}

ox_rewrite_target ox_target_of(const ox_match *m) {
    return ((const ox_optimizer *)m->context)->target;
}

ox_derivation *ox_derivation_of(const ox_match *m) {
    return &((ox_optimizer *)m->context)->derivation;
}

ox_merger *ox_merger_of(const ox_match *m) {
    return &((ox_optimizer *)m->context)->merger;
}

// Any rule may have gone by the sizes of what it has replaced.
static void use_sizes(ox_graph *g, ox_id value) {
    ox_use_sizes(g, value, OX_ALL_AXES);
    ox_node node = ox_maker(g, value);
    for (uint32_t i = 0; i < node.input_count; i++)
        ox_use_sizes(g, ox_input(g, &node, i), OX_ALL_AXES);
}

// 0 if no rule applies.
static ox_id apply_rules(ox_optimizer *o, ox_id value) {
    ox_graph *g = o->derivation.g;
    for (const struct ox_rule_link *link = o->by_op[ox_maker(g, value).schema->op]; link; link = link->next) {
        ox_active_rule *active = &o->rules.items[link->rule];
        // What a guard checks is what inference takes for granted.
        if (active->family->compares_sizes && o->marks & FEEDS_GUARD)
            continue;
        ox_match m = {
            .pattern = &active->pattern, .root = value, .handler = active->rule->handler, .context = o};
        ox_id result = ox_find_match(g, &m);
        ox_status status = g->error.status;
        if (status == OX_E_SHAPE || status == OX_E_DTYPE || (status && g->error.needs_newer_opset)) {
            g->error.status = OX_OK;
            g->error.needs_newer_opset = false;
        } else if (result && result != value && !status) {
            active->use_count++;
            use_sizes(g, value);
            return result;
        }
    }
    return 0;
}

static ox_id simplify(ox_optimizer *o, ox_id value) {
    ox_graph *g = o->derivation.g;
    const struct ox_value_state *state = state_of(o, value);
    if (g->error.status || ox_value_at(g, value)->kind != OX_VALUE_NODE)
        return g->error.status ? 0 : value;
    if (state->simplest && ox_value_is_reusable(g, state->simplest))
        return state->simplest;
    o->values.items[value].simplest = value;
    if (o->stage == OX_CLEANING)
        ox_forget_doubtful_sizes(g, value);
    ox_id result = ox_merge_node(&o->merger, value);
    if (result == value && o->depth < DEEPEST && o->fuel-- > 0) {
        o->depth++;
        result = apply_rules(o, value);
        result = result ? simplify(o, result) : value;
        o->depth--;
    } else if (result != value) {
        result = simplify(o, result);
    }
    return o->values.items[value].simplest = result;
}

ox_id ox_simplify(ox_match *m, ox_id value) {
    return simplify(m->context, value);
}

// ---- What is read off the source

static bool sums_elements(ox_op op) {
    return op == OX_OP_Conv || op == OX_OP_ConvTranspose || op == OX_OP_Gemm || op == OX_OP_MatMul ||
           op == OX_OP_Einsum || op == OX_OP_Attention || op == OX_OP_LayerNormalization ||
           op == OX_OP_Softmax;
}

static bool has_steps(const ox_node *node) {
    switch (node->schema->op) {
    case OX_OP_Cast: {
        int64_t to = ox_attrs_int(node->attrs, "to", 0);
        return to < 0 || to >= OX_DTYPE_COUNT || !ox_dtype_is_float((ox_dtype)to);
    }
    case OX_OP_CastLike:
    case OX_OP_Ceil:
    case OX_OP_Equal:
    case OX_OP_Floor:
    case OX_OP_Greater:
    case OX_OP_GreaterOrEqual:
    case OX_OP_Less:
    case OX_OP_LessOrEqual:
    case OX_OP_Mod:
    case OX_OP_Range:
    case OX_OP_Resize:
    case OX_OP_Round:
    case OX_OP_Sign: return true;
    default: return node->schema->function || node->schema->flags & OX_SCHEMA_RANDOM; // it may have a body
    }
}

// Whether -0.0 may give another number than 0 does, and not only another zero.
static bool tells_zeros_apart(const ox_node *node) {
    ox_op op = node->schema->op;
    return op == OX_OP_Div || op == OX_OP_Reciprocal || op == OX_OP_Pow || op == OX_OP_BitCast ||
           node->schema->domain[0] || node->schema->function ||
           (op == OX_OP_Cast && ox_attrs_int(node->attrs, "to", 0) == OX_STRING) || op == OX_OP_CastLike ||
           ox_node_body(node, 0);
}

// Only -0.0 and -0.0 add up to -0.0. So it takes a constant without one, or a layer with such a bias.
static bool is_never_negative_zero(ox_graph *g, ox_id id) {
    const ox_node *layer = ox_producer(g, id, OX_OP_Conv);
    id = layer ? ox_input(g, layer, 2) : id;
    const ox_type *type = ox_type_of(g, id);
    bool was_pinned = ox_value_at(g, id)->is_pinned;
    const void *bytes = type->dtype == OX_FLOAT32 ? ox_small_constant(g, id) : NULL;
    ox_value_at(g, id)->is_pinned = was_pinned;
    for (int64_t i = 0, count = ox_element_count(type); bytes && i < count; i++)
        if (ox_element_load(OX_FLOAT32, bytes, (size_t)i) == 1U << 31)
            return false;
    return bytes != NULL;
}

static uint8_t marks_of_inputs(const ox_optimizer *o, const ox_node *node) {
    ox_graph *source = o->derivation.source;
    ox_op op = node->schema->op;
    uint8_t marks = 0;
    for (uint32_t i = 0; i < node->output_count; i++)
        marks |= o->source_marks[node->first_output + i];
    if (sums_elements(op) || op == OX_OP_Shape || op == OX_OP_Size)
        return 0;
    if (marks & SHOWS_SIGN && o->stage == OX_FINISHING && op == OX_OP_Add &&
        (is_never_negative_zero(source, ox_input(source, node, 0)) ||
         is_never_negative_zero(source, ox_input(source, node, 1))))
        marks &= ~SHOWS_SIGN;
    marks |= tells_zeros_apart(node) ? SHOWS_SIGN : 0;
    bool is_guard = ox_body_at(source, node->body)->has_guards && ox_guard_need(source, node);
    return marks | (is_guard ? FEEDS_GUARD : 0) | (has_steps(node) ? MUST_BE_EXACT : 0);
}

static void survey_source(ox_optimizer *o) {
    const ox_graph *source = o->derivation.source;
    for (ox_id body = OX_ROOT; body < source->bodies.count; body++) {
        const ox_id_vec *outputs = &ox_body_at(source, body)->outputs;
        for (uint32_t i = 0; i < outputs->count; i++) {
            o->source_readers[outputs->items[i]]++;
            o->source_marks[outputs->items[i]] = SHOWS_SIGN | (body == OX_ROOT ? 0 : MUST_BE_EXACT);
        }
    }
    for (ox_id id = source->nodes.count; --id;) {
        const ox_node *node = ox_node_at(source, id);
        if (ox_is_left_out(&o->derivation, id))
            continue;
        uint8_t marks = marks_of_inputs(o, node);
        for (uint32_t i = 0; i < node->input_count; i++) {
            o->source_readers[ox_node_inputs(source, node)[i]]++;
            o->source_marks[ox_node_inputs(source, node)[i]] |= marks;
        }
    }
    o->source_readers[0] = 0;
}

// ---- The hooks

static void begin(ox_derivation *d) {
    ox_optimizer *o = (ox_optimizer *)d;
    ox_graph *g = d->g;
    o->has_begun = true;
    if (o->stage == OX_CLEANING)
        ox_set_declared_sizes_aside(d, &o->arena, &o->declared);
    o->by_op = (struct ox_rule_link **)ox_zeroed(&g->error, OX_OP_COUNT + 1, sizeof(void *));
    o->source_readers = ox_zeroed(&g->error, d->source->values.count, sizeof *o->source_readers);
    o->source_marks = ox_zeroed(&g->error, d->source->values.count, 1);
    if (g->error.status)
        return;
    survey_source(o);
    choose_rules(o);
}

static ox_id weight(ox_derivation *d, ox_id original, ox_id value) {
    ox_optimizer *o = (ox_optimizer *)d;
    if (!o->has_begun) // the default of an input
        return value;
    struct ox_value_state *state = state_of(o, value);
    if (state && !state->simplest)
        state->simplest = o->stage == OX_CLEANING ? ox_merge_data(&o->merger, value) : value;
    value = state ? state->simplest : 0;
    add_readers(o, value, (int32_t)o->source_readers[original]);
    return value;
}

static ox_results record(ox_derivation *d, const ox_node_spec *spec) {
    const ox_optimizer *o = (ox_optimizer *)d;
    return o->target == OX_FOR_RUNTIME && o->stage == OX_CLEANING ? ox_record_without_bfloat16(d, spec)
                                                                  : ox_derive_record(d, spec);
}

static void after(ox_derivation *d, ox_id *results, uint32_t count) {
    ox_optimizer *o = (ox_optimizer *)d;
    ox_graph *g = d->g;
    ox_id original = ox_node_at(d->source, d->node)->first_output;
    for (uint32_t i = 0; i < count && !g->error.status; i++) {
        ox_id value = results[i];
        ox_value *recorded = ox_value_at(g, value);
        if (!value || !o->source_readers[original + i])
            continue;
        if (o->stage != OX_CLEANING && recorded->type->dtype == OX_BOOL && recorded->kind == OX_VALUE_NODE)
            recorded->content = NULL; // cleaning has not found it certain, so it must not decide an If
        ox_node node = recorded->kind == OX_VALUE_NODE ? ox_maker(g, value) : (ox_node){0};
        o->marks = o->source_marks[original + i];
        if (o->marks & FEEDS_GUARD && ox_producer(g, value, OX_OP_Shape) &&
            state_of(o, ox_input(g, &node, 0)))
            state_of(o, ox_input(g, &node, 0))->is_measured = true;
        o->fuel = REWRITES_PER_NODE;
        results[i] = recorded->kind == OX_VALUE_DATA ? weight(d, 0, value) : simplify(o, value);
        bool is_handed_on = results[i] == ox_input(g, &node, 0) || results[i] == ox_input(g, &node, 1);
        add_readers(o, results[i], (int32_t)o->source_readers[original + i] - is_handed_on);
    }
}

static ox_id output(ox_derivation *d, ox_id original, ox_id value) {
    const ox_optimizer *o = (ox_optimizer *)d;
    // A runtime would take an output's declared shape for granted, and fold away the guard that checks it.
    if (value < o->values.count && o->values.items[value].is_measured &&
        ox_producer(d->source, original, OX_OP_Identity))
        value = ox_identity(d->g, value);
    if (o->stage == OX_CLEANING)
        ox_show_declared_sizes(d, &o->declared, original, value);
    return successor_of(o, value) ? successor_of(o, value) : value;
}

bool ox_optimize(ox_optimizer *o) {
    static const ox_derive_hooks hooks = {
        .begin = begin, .weight = weight, .record = record, .after = after, .output = output};
    ox_derivation *d = &o->derivation;
    o->arena.error = &d->g->error;
    ox_merger_init(&o->merger, d->g, &o->arena);
    d->hooks = &hooks;
    d->expands_functions = true;
    bool ok = ox_derive(d);
    if (ok && o->stage == OX_CLEANING)
        ox_restore_declared_sizes(d->g, &o->declared);
    return ok;
}

void ox_optimizer_free(ox_optimizer *o) {
    ox_merger_free(&o->merger);
    ox_arena_free(&o->arena);
    void *blocks[] = {o->rules.items, (void *)o->by_op, o->source_readers, o->source_marks, o->values.items};
    for (uint32_t i = 0; i < OX_COUNT(blocks); i++)
        ox_free(blocks[i]);
}
