// The operators of ai.onnx.ml. Most take a batch of feature rows, or a single row.
#include "infer/rule.h"

static ox_sym row_count(ox_rule *r) {
    const ox_type *x = ox_in(r, 0);
    return !ox_in_rank(r, 0, 1, 2) ? OX_UNKNOWN : x->rank == 1 ? 1 : x->dims[0];
}

// The length of whichever of two lists is given: there must be exactly one.
static uint32_t either_length(ox_rule *r, const char *one, const char *other) {
    if (!ox_attr_length(r, one) == !ox_attr_length(r, other))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes either '%s' or '%s'", one, other);
    return ox_attr_length(r, one) + ox_attr_length(r, other);
}

static ox_dtype label_dtype(const ox_rule *r) {
    return ox_attr_length(r, "classlabels_strings") ? OX_STRING : OX_INT64;
}

OX_RULE(ox_rule_array_feature_extractor, ArrayFeatureExtractor) {
    if (!ox_in_rank(r, 0, 1, OX_MAX_RANK))
        return;
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    shape.dims[shape.rank - 1] = ox_type_size(r->g, ox_in(r, 1));
    if (OX_TARGET(extractor_batches_a_row) && shape.rank == 1)
        ox_shape_insert(r, &shape, 0, 1);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_cast_map, CastMap) {
    ox_set_dtype(r, 0,
                 ox_attr_is(r, "cast_to", "TO_STRING")  ? OX_STRING
                 : ox_attr_is(r, "cast_to", "TO_INT64") ? OX_INT64
                                                        : OX_FLOAT32);
    ox_give(r, 0,
            OX_DIMS(1, ox_attr_is(r, "map_form", "SPARSE") ? ox_int_from(r, "max_map", 1, 1) : OX_UNKNOWN));
}

OX_RULE(ox_rule_category_mapper, CategoryMapper) {
    ox_dtype from = ox_in(r, 0)->dtype;
    if (r->op == OX_OP_CategoryMapper &&
        (!ox_attrs_find(r->attrs, "cats_int64s") || !ox_attrs_find(r->attrs, "cats_strings") ||
         ox_attr_length(r, "cats_int64s") != ox_attr_length(r, "cats_strings")))
        ox_refuse_as(r, OX_E_ARGUMENT, "takes 'cats_int64s' and 'cats_strings', of one length");
    ox_set_dtype(r, 0, from == OX_STRING ? OX_INT64 : from == OX_INT64 ? OX_STRING : OX_UNDEFINED);
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_dict_vectorizer, DictVectorizer) {
    const ox_type *values = ox_in(r, 0)->element;
    ox_set_dtype(r, 0, values ? values->dtype : OX_UNDEFINED);
    ox_give(r, 0, OX_DIMS(1, either_length(r, "string_vocabulary", "int64_vocabulary")));
}

OX_RULE(ox_rule_feature_vectorizer, FeatureVectorizer) {
    ox_list widths = ox_list_of(r, "inputdimensions", OX_NO_INPUT);
    if (widths.count != r->input_count)
        ox_refuse_as(r, OX_E_ARGUMENT, "'inputdimensions' must have an item for each input");
    ox_sym total = 0;
    for (int64_t i = 0; i < widths.count; i++)
        total = ox_plus(r, total, ox_list_item(widths, i));
    ox_give(r, 0, OX_DIMS(ox_in(r, 0)->rank == 1 ? 1 : ox_dim(ox_in(r, 0), 0), total));
}

static ox_sym length_of(const ox_rule *r, const ox_attr *attr) {
    return attr->kind == OX_ATTR_TENSOR ? ox_type_size(r->g, ox_type_of(r->g, attr->id)) : attr->count;
}

// A tree's nodes and leaves are described by lists that run in parallel.
static void check_parallel(ox_rule *r, const char *prefix, const char *what) {
    ox_sym length = OX_UNKNOWN;
    for (uint32_t i = 0; i < ox_attrs_count(r->attrs); i++)
        if (strncmp(r->attrs[i].name, prefix, strlen(prefix)) == 0)
            length = ox_agree(r, length, length_of(r, &r->attrs[i]), what);
}

static void check_tensor_attr(ox_rule *r, const char *name, ox_dtype dtype) {
    const ox_attr *attr = ox_attrs_find(r->attrs, name);
    const ox_type *type = attr ? ox_type_of(r->g, attr->id) : NULL;
    if (type && (type->rank != 1 || (dtype && type->dtype != dtype)))
        ox_refuse_as(r, OX_E_DTYPE, "'%s' must be a vector of %s, not %s", name, ox_dtypes[dtype].name,
                     ox_type_text(r->g, type));
}

// Numbers are given as a list or, for more precision, as a tensor with the list's name and this suffix.
static void check_single_spelling(ox_rule *r) {
    for (uint32_t i = 1; i < ox_attrs_count(r->attrs); i++) {
        const char *list = r->attrs[i - 1].name;
        const char *tensor = r->attrs[i].name;
        if (strncmp(tensor, list, strlen(list)) == 0 && strcmp(tensor + strlen(list), "_as_tensor") == 0)
            ox_refuse_as(r, OX_E_ARGUMENT, "takes either '%s' or '%s'", list, tensor);
    }
}

// The dtype and length of the one attribute whose name starts with `prefix`.
static ox_dtype mapping_side(ox_rule *r, const char *prefix, ox_sym *length) {
    ox_dtype dtype = OX_UNDEFINED;
    int found = 0;
    for (uint32_t i = 0; i < ox_attrs_count(r->attrs); i++) {
        const ox_attr *attr = &r->attrs[i];
        if (strncmp(attr->name, prefix, strlen(prefix)) != 0)
            continue;
        found++;
        const ox_type *tensor = attr->kind == OX_ATTR_TENSOR ? ox_type_of(r->g, attr->id) : NULL;
        *length = length_of(r, attr);
        if (tensor)
            check_tensor_attr(r, attr->name, tensor->dtype);
        dtype = tensor                         ? tensor->dtype
                : attr->kind == OX_ATTR_FLOATS ? OX_FLOAT32
                : attr->kind == OX_ATTR_INTS   ? OX_INT64
                                               : OX_STRING;
    }
    if (found != 1)
        ox_refuse_as(r, OX_E_ARGUMENT, "takes exactly one of the '%s' attributes", prefix);
    return dtype;
}

OX_RULE(ox_rule_label_encoder, LabelEncoder) {
    if (r->since < 2) {
        ox_rule_category_mapper(r);
        return;
    }
    ox_sym lengths[] = {OX_UNKNOWN, OX_UNKNOWN};
    ox_dtype keys = mapping_side(r, "keys_", &lengths[0]);
    ox_set_dtype(r, 0, mapping_side(r, "values_", &lengths[1]));
    if (ox_in(r, 0)->dtype && ox_in(r, 0)->dtype != keys)
        ox_refuse_as(r, OX_E_DTYPE, "the input must be %s like the keys", ox_dtypes[keys].name);
    if (lengths[0] == 0)
        ox_refuse_as(r, OX_E_VALUE, "it has no keys");
    check_tensor_attr(r, "default_tensor", ox_out_dtype(r, 0));
    const ox_attr *fallback = ox_attrs_find(r->attrs, "default_tensor");
    if (fallback && length_of(r, fallback) != 1)
        ox_refuse(r, "'default_tensor' must have one element");
    ox_agree(r, lengths[0], lengths[1], "the numbers of keys and values");
    ox_rule_same_shape(r);
}

OX_RULE(ox_rule_one_hot_encoder, OneHotEncoder) {
    ox_sym count = either_length(r, "cats_int64s", "cats_strings");
    if (ox_attrs_find(r->attrs, "cats_int64s") && ox_attrs_find(r->attrs, "cats_strings"))
        ox_refuse_as(r, OX_E_ARGUMENT,
                     "takes only one of 'cats_int64s' and 'cats_strings', even if it is empty");
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank != OX_NO_RANK)
        ox_shape_append(r, &shape, 1, &count);
    ox_give_shape(r, 0, &shape);
}

static ox_sym score_count(ox_rule *r) {
    bool is_tree = r->op == OX_OP_TreeEnsembleClassifier;
    int64_t labels =
        either_length(r, "classlabels_strings", is_tree ? "classlabels_int64s" : "classlabels_ints");
    if (r->op == OX_OP_LinearClassifier) {
        int64_t rows = ox_attr_length(r, "intercepts");
        return rows == 1 && labels == 2 ? 2 : rows;
    }
    // With support vectors and no probabilities, there is a score for each pair of classes.
    bool scores_pairs = ox_attr_length(r, "vectors_per_class") && !ox_attr_length(r, "prob_a") && labels > 2;
    return scores_pairs ? ox_over(r, ox_times(r, labels, labels - 1), 2) : labels;
}

OX_RULE(ox_rule_classifier, LinearClassifier, SVMClassifier, TreeEnsembleClassifier) {
    if (r->op == OX_OP_TreeEnsembleClassifier && r->since >= 3)
        ox_in_dims(r, 0, 2);
    check_single_spelling(r);
    ox_sym rows = row_count(r);
    ox_set_dtype(r, 0, label_dtype(r));
    ox_give(r, 0, 1, &rows);
    ox_give(r, 1, OX_DIMS(rows, score_count(r)));
}

OX_RULE(ox_rule_regressor, LinearRegressor, SVMRegressor, TreeEnsemble, TreeEnsembleRegressor) {
    bool is_tree = r->op == OX_OP_TreeEnsemble || r->op == OX_OP_TreeEnsembleRegressor;
    if (is_tree && r->since >= 3)
        ox_in_dims(r, 0, 2);
    check_single_spelling(r);
    if (r->op == OX_OP_TreeEnsemble) {
        static const char *const numbers[] = {"leaf_weights", "membership_values", "nodes_splits"};
        for (uint32_t i = 0; i < OX_COUNT(numbers); i++)
            check_tensor_attr(r, numbers[i], ox_in(r, 0)->dtype);
        check_tensor_attr(r, "nodes_hitrates", OX_FLOAT32);
        check_tensor_attr(r, "nodes_modes", OX_UINT8);
        check_parallel(r, "nodes_", "the lengths of the 'nodes_' attributes");
        check_parallel(r, "leaf_", "the lengths of the 'leaf_' attributes");
    }
    ox_sym targets = is_tree ? ox_int_from(r, "n_targets", OX_UNKNOWN, 1) : ox_int_from(r, "targets", 1, 1);
    ox_give(r, 0, OX_DIMS(row_count(r), targets));
}

OX_RULE(ox_rule_zip_map, ZipMap) {
    ox_in_rank(r, 0, 1, 2);
    ox_agree(r, ox_dim(ox_in(r, 0), -1), either_length(r, "classlabels_strings", "classlabels_int64s"),
             "the numbers of scores and labels");
    const ox_type *score = ox_type_tensor(r->g, OX_FLOAT32, 0, NULL);
    const ox_type *map = ox_type_container(r->g, OX_TYPE_MAP, label_dtype(r), score);
    ox_give_type(r, 0, ox_type_container(r->g, OX_TYPE_SEQUENCE, OX_UNDEFINED, map));
}
