// TreeEnsemble as a TreeEnsembleRegressor, for models that also have the trees that ai.onnx.ml 5 removed.
// The newer op lists branches and leaves apart. The older has one list of both, numbered within each tree.
#include "convert/rules.h"

// What the newer op has for each branch, and for each leaf.
enum { MODES, SPLITS, FEATURES, TRUE_IDS, TRUE_LEAFS, FALSE_IDS, FALSE_LEAFS, TARGETS, WEIGHTS, SOURCES };
static const char *const source_names[SOURCES] = {
    "nodes_modes",        "nodes_splits",     "nodes_featureids", "nodes_truenodeids", "nodes_trueleafs",
    "nodes_falsenodeids", "nodes_falseleafs", "leaf_targetids",   "leaf_weights"};

// What the older op has for each node, and for each leaf.
enum { NODE_COLUMNS = 8, COLUMNS = 12 };
static const char *const column_names[COLUMNS] = {
    "nodes_treeids",    "nodes_nodeids",     "nodes_modes",        "nodes_values",
    "nodes_featureids", "nodes_truenodeids", "nodes_falsenodeids", "nodes_missing_value_tracks_true",
    "target_treeids",   "target_nodeids",    "target_ids",         "target_weights"};

// In the order of the newer op's numbers.
static const char *const modes[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                    "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
static const char *const aggregates[] = {"AVERAGE", "SUM", "MIN", "MAX"};
OX_BECAUSE(tree_transforms_swapped); // so neither is safe
static const char *const transforms[] = {"NONE", NULL, NULL, "SOFTMAX_ZERO", "PROBIT"};

typedef struct {
    int64_t index;
    bool is_leaf;
} place;

typedef struct {
    ox_draft *d;
    ox_attr sources[SOURCES];
    const ox_attr *tracks_true;
    ox_operand *cells; // column by column
    place *places;     // of the older op's nodes, in its order
    size_t room, found, written, leaves;
} forest;

static ox_operand name_of(const ox_draft *d, const char *const *names, size_t count, int64_t number) {
    bool is_known = (uint64_t)number < count && names[number];
    if (!is_known)
        OX_REFUSE(d, "one of its modes has no sure equal in the older trees");
    return ox_arg_string(names[is_known ? number : 0]);
}

static bool read_sources(forest *f) {
    for (int i = 0; i < SOURCES; i++) {
        const ox_attr *attr = ox_attrs_find(f->d->attrs, source_names[i]);
        ox_operand given =
            attr && attr->kind == OX_ATTR_TENSOR ? ox_arg(attr->id) : ox_draft_operand(f->d, attr);
        ox_attr_kind kind = i == SPLITS || i == WEIGHTS ? OX_ATTR_FLOATS : OX_ATTR_INTS;
        if (!ox_operand_attr(f->d->g, &given, source_names[i], kind, &f->sources[i]))
            return false;
        if (f->sources[i].count != f->sources[i < TARGETS ? MODES : TARGETS].count)
            OX_REFUSE(f->d, "its lists differ in length");
    }
    return !f->d->g->error.status;
}

// Queues a node, and returns its position. There is room for each branch to be reached once.
static size_t reach(forest *f, int64_t index, bool is_leaf) {
    if (f->found == f->room || (uint64_t)index >= f->sources[is_leaf ? TARGETS : MODES].count)
        OX_REFUSE(f->d, "its nodes do not form trees");
    else
        f->places[f->found++] = (place){index, is_leaf};
    return f->found - 1;
}

static void write_node(forest *f, int64_t tree, size_t root) {
    const ox_attr *from = f->sources;
    place node = f->places[f->written];
    int64_t i = node.index;
    ox_operand id = ox_arg_int((int64_t)(f->written - root));
    ox_operand zero = ox_arg_int(0);
    ox_operand row[COLUMNS] = {
        ox_arg_int(tree), id, ox_arg_string("LEAF"), ox_arg_real(0), zero, zero, zero, zero,
        ox_arg_int(tree), id};
    if (node.is_leaf) {
        row[10] = ox_arg_int(from[TARGETS].integers[i]);
        row[11] = ox_arg_real(from[WEIGHTS].reals[i]);
    } else {
        row[2] = name_of(f->d, modes, OX_COUNT(modes), from[MODES].integers[i]);
        row[3] = ox_arg_real(from[SPLITS].reals[i]);
        row[4] = ox_arg_int(from[FEATURES].integers[i]);
        row[5] =
            ox_arg_int((int64_t)(reach(f, from[TRUE_IDS].integers[i], from[TRUE_LEAFS].integers[i]) - root));
        row[6] = ox_arg_int(
            (int64_t)(reach(f, from[FALSE_IDS].integers[i], from[FALSE_LEAFS].integers[i]) - root));
        row[7] = ox_arg_int(f->tracks_true && i < f->tracks_true->count ? f->tracks_true->integers[i] : 0);
    }
    for (size_t column = 0; column < (node.is_leaf ? COLUMNS : NODE_COLUMNS); column++)
        f->cells[column * f->room + (column < NODE_COLUMNS ? f->written : f->leaves)] = row[column];
    f->written++;
    f->leaves += node.is_leaf;
}

const ox_attr *ox_regressor_attrs(ox_graph *g, const ox_attr *attrs, ox_id input) {
    ox_draft newer = {.g = g, .attrs = attrs};
    ox_draft older = {.g = g};
    forest f = {.d = &newer, .tracks_true = ox_attrs_find(attrs, "nodes_missing_value_tracks_true")};
    const ox_attr *roots = ox_attrs_find(attrs, "tree_roots");
    if (ox_type_of(g, input)->dtype != OX_FLOAT32 || !roots)
        OX_REFUSE(&newer, "the older trees give only float32");
    else if (read_sources(&f))
        f.room = 2 * (size_t)f.sources[MODES].count + roots->count;
    f.cells = ox_arena_array(&g->scratch, ox_operand, COLUMNS * f.room);
    f.places = ox_arena_array(&g->scratch, place, f.room);
    for (uint32_t tree = 0; roots && !g->error.status && tree < roots->count; tree++) {
        size_t root = reach(&f, roots->integers[tree], false);
        while (!g->error.status && f.written < f.found)
            write_node(&f, tree, root);
    }
    for (size_t column = 0; !g->error.status && column < COLUMNS; column++)
        ox_draft_set(&older, column_names[column],
                     ox_arg_list(f.cells + column * f.room, column < NODE_COLUMNS ? f.written : f.leaves));
    ox_draft_set(&older, "n_targets", ox_draft_operand(&newer, ox_attrs_find(attrs, "n_targets")));
    ox_draft_set(
        &older, "aggregate_function",
        name_of(&newer, aggregates, OX_COUNT(aggregates), ox_attrs_int(attrs, "aggregate_function", 1)));
    ox_draft_set(&older, "post_transform",
                 name_of(&newer, transforms, OX_COUNT(transforms), ox_attrs_int(attrs, "post_transform", 0)));
    if (g->error.status)
        ox_error_prefix(&g->error, "TreeEnsemble cannot be written in version 4 of '" OX_ML_DOMAIN
                                   "', which other nodes need");
    return g->error.status ? NULL : older.attrs;
}

void ox_expand_tree_ensemble(ox_draft *d) {
    ox_node_spec spec = {ox_schema_at(OX_OP_TreeEnsembleRegressor, d->target),
                         ox_regressor_attrs(d->g, d->attrs, d->inputs[0]),
                         d->inputs,
                         1,
                         1,
                         d->is_shared};
    ox_draft_give(d, 0, ox_result(ox_convert(d->g, &spec, d->target), 0));
}
