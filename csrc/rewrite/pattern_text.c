// Reads the text of a built-in pattern.
#include <math.h>
#include <stdlib.h>

#include "rewrite/pattern.h"

enum { MOST_PARTS = 16, MOST_NAMES = 48 };

typedef struct {
    ox_arena *arena;
    const char *next;
    const char *names[MOST_NAMES];
    uint32_t name_count;
} parser;

static const char WORD[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";

ox_term *ox_term_new(ox_arena *arena, ox_term_kind kind) {
    ox_term *term = ox_arena_array(arena, ox_term, 1);
    if (term)
        *term = (ox_term){.kind = (uint8_t)kind};
    return term;
}

static bool refuse(parser *p) {
    return ox_fail(p->arena->error, OX_E_VALUE, "a pattern cannot be read at '%s'", p->next);
}

static bool is_fine(const parser *p) {
    return !p->arena->error->status;
}

static char peek(parser *p) {
    p->next += strspn(p->next, " ");
    return *p->next;
}

static bool take(parser *p, const char *token) {
    bool is_there = peek(p) == token[0] && strncmp(p->next, token, strlen(token)) == 0;
    p->next += is_there ? strlen(token) : 0;
    return is_there;
}

static bool word_precedes(parser *p, char mark) {
    return peek(p) && p->next[strspn(p->next, WORD)] == mark;
}

static const char *take_word(parser *p) {
    size_t size = peek(p) ? strspn(p->next, WORD) : 0;
    const char *word = size || refuse(p) ? ox_arena_copy(p->arena, p->next, size) : NULL;
    p->next += size;
    return word ? word : "";
}

static uint16_t take_slot(parser *p) {
    const char *name = take_word(p);
    uint16_t slot = 1;
    while (slot < p->name_count && strcmp(p->names[slot], name) != 0)
        slot++;
    if (slot == MOST_NAMES)
        return refuse(p);
    if (slot == p->name_count)
        p->names[p->name_count++] = name;
    return slot;
}

// Not strtod, which follows the locale. Up to 15 digits are exact.
static double take_number(parser *p, bool *is_real) {
    double sign = take(p, "-") ? -1 : 1;
    double digits = 0;
    double scale = 1;
    if (take(p, "inf"))
        return *is_real = true, sign * INFINITY;
    if (!strspn(p->next, "0123456789"))
        refuse(p);
    for (bool is_fraction = false; strspn(p->next, "0123456789."); p->next++) {
        scale *= is_fraction ? 10 : 1;
        digits = *p->next == '.' ? digits : digits * 10 + (*p->next - '0');
        is_fraction |= *p->next == '.';
    }
    *is_real |= scale > 1;
    return sign * digits / scale;
}

// A number, or a list of them in brackets.
static uint32_t take_numbers(parser *p, double *numbers, bool *is_real) {
    bool is_list = take(p, "[");
    uint32_t count = 0;
    do
        numbers[count++] = take_number(p, is_real);
    while (is_list && count < MOST_PARTS && take(p, ","));
    if (is_list && !take(p, "]"))
        refuse(p);
    return count;
}

static void take_literal(parser *p, ox_term *term) {
    double numbers[MOST_PARTS];
    bool is_real = false;
    term->is_approximate = take(p, "~");
    int rank = peek(p) == '[';
    uint32_t count = take_numbers(p, numbers, &is_real);
    ox_type *type = ox_arena_alloc(p->arena, sizeof *type + sizeof(ox_sym));
    if (!type)
        return;
    *type = (ox_type){.kind = OX_TYPE_TENSOR, .dtype = OX_FLOAT64, .rank = rank};
    type->dims[0] = count;
    term->type = type;
    term->bytes = ox_arena_copy(p->arena, numbers, count * sizeof *numbers);
}

static ox_attr take_attr(parser *p) {
    ox_attr attr = {.name = take_word(p)};
    take(p, "=");
    if (take(p, "'")) {
        attr.kind = OX_ATTR_STRING;
        attr.string = take_word(p);
        attr.count = (uint32_t)strlen(attr.string);
        take(p, "'");
        return attr;
    }
    double numbers[MOST_PARTS];
    int64_t integers[MOST_PARTS] = {0};
    bool is_real = false;
    bool is_list = peek(p) == '[';
    uint32_t count = take_numbers(p, numbers, &is_real);
    for (uint32_t i = 0; i < count; i++)
        integers[i] = is_real ? 0 : (int64_t)numbers[i];
    attr.kind = is_list ? OX_ATTR_INTS : is_real ? OX_ATTR_FLOAT : OX_ATTR_INT;
    attr.count = is_list ? count : 0;
    if (is_list)
        attr.integers = ox_arena_copy(p->arena, integers, count * sizeof *integers);
    else if (is_real)
        attr.real = (float)numbers[0];
    else
        attr.integer = integers[0];
    return attr;
}

static void take_ops(parser *p, ox_term *term) {
    const ox_schema *ops[4 * MOST_PARTS];
    do {
        const char *name = take_word(p);
        ox_op op = strncmp(name, "Ms", 2) == 0 ? ox_op_find("com.microsoft", name + 2) : ox_op_find("", name);
        if (op == OX_OP_COUNT || term->op_count == OX_COUNT(ops))
            refuse(p);
        else
            ops[term->op_count++] = &ox_schemas[ox_ops[op].first];
    } while (is_fine(p) && take(p, "|"));
    term->ops = (const ox_schema **)ox_arena_copy(p->arena, (void *)ops, term->op_count * sizeof(void *));
    if (take(p, ".*"))
        term->output = OX_ANY_OUTPUT;
    else if (take(p, "."))
        term->output = (int32_t)strtol(take_word(p), NULL, 10);
    term->may_be_skipped = take(p, "?");
}

static const ox_term *take_term(parser *p);

// The operands of a node, or the alternatives in parentheses.
static void take_parts(parser *p, ox_term *term, const char *separator) {
    const ox_term *parts[MOST_PARTS];
    ox_attr attrs[MOST_PARTS];
    bool is_open = take(p, "(");
    do {
        if (!is_open || term->count == MOST_PARTS || term->attr_count == MOST_PARTS)
            refuse(p);
        else if (take(p, "..."))
            term->takes_more_inputs = true;
        else if (word_precedes(p, '='))
            attrs[term->attr_count++] = take_attr(p);
        else
            parts[term->count++] = take_term(p);
    } while (is_fine(p) && take(p, separator));
    if (!take(p, ")"))
        refuse(p);
    term->parts = (const ox_term **)ox_arena_copy(p->arena, (void *)parts, term->count * sizeof(void *));
    term->attrs = ox_arena_copy(p->arena, attrs, term->attr_count * sizeof *attrs);
}

static const ox_term *take_term(parser *p) {
    uint16_t slot = word_precedes(p, ':') ? take_slot(p) : 0;
    take(p, ":");
    char first = peek(p);
    ox_term_kind kind = first == '('                     ? OX_TERM_EITHER
                        : first >= 'A' && first <= 'Z'   ? OX_TERM_NODE
                        : strchr("0123456789-~[", first) ? OX_TERM_LITERAL
                        : take(p, "#")                   ? OX_TERM_CONSTANT
                                                         : OX_TERM_ANY;
    ox_term *term = ox_term_new(p->arena, kind);
    if (!term)
        return NULL;
    if (kind == OX_TERM_NODE)
        take_ops(p, term);
    if (kind == OX_TERM_NODE || kind == OX_TERM_EITHER)
        take_parts(p, term, kind == OX_TERM_NODE ? "," : "|");
    else if (kind == OX_TERM_LITERAL)
        take_literal(p, term);
    else if (take(p, "_"))
        term->may_be_absent = kind == OX_TERM_ANY;
    else
        slot = take_slot(p);
    term->slot = slot;
    term->may_be_absent |= take(p, "?");
    return term;
}

ox_pattern ox_pattern_parse(ox_arena *arena, const char *text) {
    parser p = {.arena = arena, .next = text, .name_count = 1};
    const ox_term *root = take_term(&p);
    if (peek(&p))
        refuse(&p);
    const char **names = (const char **)ox_arena_copy(arena, (void *)p.names, p.name_count * sizeof(char *));
    return (ox_pattern){is_fine(&p) ? root : NULL, p.name_count, names, NULL};
}
