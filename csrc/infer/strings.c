// Ops on strings and tokens.
#include "infer/rule.h"

// The shape of input 0, a list or a batch of them, with another last size.
static void give_rows(ox_rule *r, ox_sym last) {
    if (!ox_in_rank(r, 0, 1, 2))
        return;
    int rank = ox_in(r, 0)->rank;
    ox_give(r, 0, rank, (ox_sym[]){ox_in(r, 0)->dims[0], last} + 2 - rank);
}

OX_RULE(ox_rule_string_normalizer, StringNormalizer) {
    const ox_type *x = ox_in(r, 0);
    if (x->rank == 2)
        ox_expect(r, 0, OX_DIMS(1, OX_UNKNOWN));
    bool keeps_all = !ox_attr_length(r, "stopwords") && ox_dim(x, -1) != 0;
    give_rows(r, keeps_all ? ox_dim(x, -1) : OX_UNKNOWN);
}

OX_RULE(ox_rule_string_split, StringSplit) {
    ox_shape shape;
    ox_shape_of(&shape, ox_in(r, 0));
    if (shape.rank == OX_NO_RANK)
        return;
    ox_give_shape(r, 1, &shape);
    ox_shape_append(r, &shape, 1, NULL);
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_tf_idf_vectorizer, TfIdfVectorizer) {
    const ox_attr *indexes = ox_attrs_find(r->attrs, "ngram_indexes");
    int64_t lowest = indexes->count ? INT64_MAX : -1;
    int64_t highest = 0;
    for (uint32_t i = 0; i < indexes->count; i++) {
        lowest = indexes->integers[i] < lowest ? indexes->integers[i] : lowest;
        highest = indexes->integers[i] > highest ? indexes->integers[i] : highest;
    }
    if (lowest < 0)
        ox_refuse_as(r, OX_E_VALUE, "'ngram_indexes' cannot be empty or negative");
    give_rows(r, ox_plus(r, highest, 1));
}
