// Einsum. Sizes under one letter broadcast, as they do in NumPy.
#include "infer/rule.h"

OX_BECAUSE(einsum_broadcasts_letters);
enum { LETTERS = 128 };

typedef struct {
    const char *cursor, *end;
    ox_sym sizes[LETTERS];
    uint32_t uses[LETTERS];
    bool has_ellipsis;
    ox_shape ellipsis;
} equation;

typedef struct {
    int count;
    int ellipsis; // the number of letters before it, or -1
    unsigned char letters[OX_MAX_RANK];
} term;

static bool take(equation *e, const char *token) {
    while (e->cursor < e->end && *e->cursor == ' ')
        e->cursor++;
    size_t size = strlen(token);
    bool is_next = (size_t)(e->end - e->cursor) >= size && memcmp(e->cursor, token, size) == 0;
    e->cursor += is_next ? size : 0;
    return is_next;
}

static term read_term(equation *e) {
    term t = {.ellipsis = -1};
    for (;;) {
        if (t.ellipsis < 0 && take(e, "..."))
            t.ellipsis = t.count;
        take(e, "");
        int lower = e->cursor < e->end ? *e->cursor | 0x20 : 0;
        if (lower < 'a' || lower > 'z' || t.count == OX_MAX_RANK)
            return t;
        t.letters[t.count++] = (unsigned char)*e->cursor++;
    }
}

static void bind_ellipsis(ox_rule *r, equation *e, int rank, const ox_sym *dims) {
    if (e->has_ellipsis && rank != OX_NO_RANK && e->ellipsis.rank != OX_NO_RANK && rank != e->ellipsis.rank)
        ox_refuse(r, "one ellipsis stands for %d axes and another for %d", e->ellipsis.rank, rank);
    // onnx lets a 1 give way only to a larger number.
    for (int i = 0; i < rank && i < e->ellipsis.rank; i++)
        if (e->ellipsis.dims[i] == 1 && dims[i] < 1)
            ox_note_onnx_size(r, dims[i], 1);
    e->has_ellipsis = true;
    ox_shape_broadcast(r, &e->ellipsis, rank, dims);
}

static void bind(ox_rule *r, equation *e, const term *t, uint32_t input) {
    const ox_type *type = ox_in(r, input);
    bool has_rank = ox_in_rank(r, input, t->count, t->ellipsis < 0 ? t->count : OX_MAX_RANK);
    int hidden = has_rank ? type->rank - t->count : OX_NO_RANK;
    if (t->ellipsis >= 0)
        bind_ellipsis(r, e, hidden, has_rank ? type->dims + t->ellipsis : NULL);
    for (int i = 0; i < t->count; i++) {
        int letter = t->letters[i];
        ox_sym size =
            has_rank ? type->dims[t->ellipsis >= 0 && i >= t->ellipsis ? i + hidden : i] : OX_UNKNOWN;
        ox_sym known = e->uses[letter]++ ? e->sizes[letter] : size;
        e->sizes[letter] = ox_broadcast_dim(r->g, known, size);
        // onnx keeps the size that a letter has first.
        ox_note_onnx_size(r, e->sizes[letter], known);
        r->call->has_new_symbols |= e->sizes[letter] != known && e->sizes[letter] != size;
    }
}

// With no arrow, the output has the ellipsis and then the letters that occur once, in ASCII order.
static term implicit_output(const equation *e) {
    term t = {.ellipsis = 0};
    for (int letter = 0; letter < LETTERS; letter++)
        if (e->uses[letter] == 1)
            t.letters[t.count++] = (unsigned char)letter;
    return t;
}

static void give_output(ox_rule *r, equation *e, const term *t) {
    if (t->ellipsis >= 0 && e->ellipsis.rank == OX_NO_RANK)
        return;
    ox_shape shape;
    shape.rank = 0;
    for (int i = 0; i <= t->count; i++) {
        if (i == t->ellipsis)
            ox_shape_append(r, &shape, e->ellipsis.rank, e->ellipsis.dims);
        if (i == t->count)
            break;
        int letter = t->letters[i];
        if (!e->uses[letter]) {
            ox_refuse_as(r, OX_E_VALUE, "the output's '%c' is repeated, or is in no input", letter);
            return;
        }
        e->uses[letter] = 0;
        ox_shape_append(r, &shape, 1, &e->sizes[letter]);
    }
    ox_give_shape(r, 0, &shape);
}

OX_RULE(ox_rule_einsum, Einsum) {
    const ox_attr *attr = ox_attrs_find(r->attrs, "equation");
    equation e = {.cursor = attr->string, .end = attr->string + attr->count};
    uint32_t count = 0;
    do {
        read_term(&e);
        count++;
    } while (take(&e, ","));
    bool has_arrow = take(&e, "->");
    term output = read_term(&e);
    if (e.cursor != e.end)
        ox_refuse_as(r, OX_E_VALUE, "cannot read the equation from \"%.20s\" on", e.cursor);
    else if (count != r->input_count)
        ox_refuse_as(r, OX_E_VALUE, "the equation has %u terms for %u inputs", count, r->input_count);
    e.cursor = attr->string;
    for (uint32_t i = 0; i < count && !ox_failed(r); i++) {
        term t = read_term(&e);
        bind(r, &e, &t, i);
        take(&e, ",");
    }
    if (!has_arrow)
        output = implicit_output(&e);
    give_output(r, &e, &output);
}
