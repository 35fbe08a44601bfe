// Reads the text of a dimension. It is built in a scratch set first, so that text which turns out to be just
// a name leaves nothing behind. OX_UNKNOWN stands for every kind of failure.
#include "sym/internal.h"

enum { MAX_PARENTHESES = 2 * OX_MAX_DEPTH, MAX_OPERANDS = 2 * OX_MAX_LEAVES };

typedef struct {
    const char *next, *end;
    ox_syms *target;
    ox_syms scratch;
    uint32_t depth, operands;
} parser;

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_letter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || (unsigned char)c >= 0x80;
}

static const char *word_end(const char *next, const char *end) {
    while (next < end && (is_letter(*next) || is_digit(*next)))
        next++;
    return next;
}

bool ox_sym_is_word(const char *name, size_t size) {
    return size > 0 && is_letter(*name) && word_end(name, name + size) == name + size;
}

static void skip_spaces(parser *p) {
    while (p->next < p->end && (*p->next == ' ' || *p->next == '\t'))
        p->next++;
}

static bool accept(parser *p, const char *token) {
    skip_spaces(p);
    size_t size = strlen(token);
    if ((size_t)(p->end - p->next) < size || memcmp(p->next, token, size) != 0)
        return false;
    p->next += size;
    return true;
}

static ox_sym scratch_symbol(parser *p, const char *name, size_t size) {
    ox_sym known = ox_sym_named(p->target, name, size);
    if (known == OX_UNKNOWN)
        return ox_sym_symbol(&p->scratch, name, size);
    return ox_sym_declare(&p->scratch, name, size, ox_sym_lower(p->target, known),
                          ox_sym_upper(p->target, known));
}

static ox_sym target_symbol(void *context, ox_sym symbol) {
    parser *p = context;
    const char *name = ox_sym_info(&p->scratch, symbol)->name;
    return ox_sym_symbol(p->target, name, ox_key_size(name));
}

static ox_sym number_of(const char *digits, size_t size) {
    ox_sym number = size > 1 && *digits == '0' ? OX_UNKNOWN : 0;
    for (size_t i = 0; i < size && number != OX_UNKNOWN; i++)
        number = ox_sym_fold(OX_SYM_SUM, ox_sym_fold(OX_SYM_PRODUCT, number, 10),
                             is_digit(digits[i]) ? digits[i] - '0' : OX_UNKNOWN);
    return number;
}

static ox_sym parse_sum(parser *p);

// After "min(" or "max(".
static ox_sym parse_extremum(parser *p, bool is_min) {
    ox_sym result = parse_sum(p);
    bool has_second = false;
    while (result != OX_UNKNOWN && accept(p, ",")) {
        ox_sym next = parse_sum(p);
        result = is_min ? ox_sym_min(&p->scratch, result, next) : ox_sym_max(&p->scratch, result, next);
        has_second = true;
    }
    return has_second && accept(p, ")") ? result : OX_UNKNOWN;
}

// After the opening quote of a name that is not one word. One with escapes is left unread.
static ox_sym parse_quoted(parser *p) {
    const char *name = p->next, *close = memchr(name, '\'', (size_t)(p->end - name));
    if (!close || close == name || memchr(name, '\\', (size_t)(close - name)))
        return OX_UNKNOWN;
    p->next = close + 1;
    return scratch_symbol(p, name, (size_t)(close - name));
}

static ox_sym parse_primary(parser *p) {
    if (++p->operands > MAX_OPERANDS)
        return OX_UNKNOWN;
    if (accept(p, "'"))
        return parse_quoted(p);
    if (accept(p, "(")) {
        ox_sym inner = parse_sum(p);
        return accept(p, ")") ? inner : OX_UNKNOWN;
    }
    const char *word = p->next;
    p->next = word_end(word, p->end);
    size_t size = (size_t)(p->next - word);
    if (size == 0)
        return OX_UNKNOWN;
    if (is_digit(*word))
        return number_of(word, size);
    bool starts_so = size == 3 && (*word == 'm' || *word == 'M');
    bool is_min = starts_so && memcmp(word + 1, "in", 2) == 0,
         is_max = starts_so && memcmp(word + 1, "ax", 2) == 0;
    return (is_min || is_max) && accept(p, "(") ? parse_extremum(p, is_min) : scratch_symbol(p, word, size);
}

static ox_sym parse_signed(parser *p) {
    int64_t sign = accept(p, "-") ? -1 : 1;
    return ox_sym_affine(&p->scratch, sign, parse_primary(p), 0);
}

static ox_sym parse_product(parser *p) {
    ox_sym result = parse_signed(p);
    while (result != OX_UNKNOWN) {
        if (accept(p, "*"))
            result = ox_sym_mul(&p->scratch, result, parse_signed(p));
        else if (accept(p, "//"))
            result = ox_sym_floordiv(&p->scratch, result, parse_signed(p));
        else if (accept(p, "%"))
            result = ox_sym_mod(&p->scratch, result, parse_signed(p));
        else
            break;
    }
    return result;
}

static ox_sym parse_sum(parser *p) {
    if (p->depth == MAX_PARENTHESES)
        return OX_UNKNOWN;
    p->depth++;
    ox_sym result = parse_product(p);
    while (result != OX_UNKNOWN) {
        int64_t sign = accept(p, "+") ? 1 : accept(p, "-") ? -1 : 0;
        if (sign == 0)
            break;
        result = ox_sym_add_scaled(&p->scratch, result, sign, parse_product(p));
    }
    p->depth--;
    return ox_sym_tidy(&p->scratch, result);
}

// Nothing but two or more words joined by hyphens, not all of which are symbols.
static bool is_hyphenated_name(const ox_syms *syms, const char *next, const char *end) {
    size_t words = 0, known = 0;
    for (;; next++) {
        const char *word = next;
        next = word_end(word, end);
        if (next > word && is_letter(*word)) {
            words++;
            known += ox_sym_named(syms, word, (size_t)(next - word)) != OX_UNKNOWN;
        }
        if (next == end || *next != '-')
            return next == end && words > 1 && known < words;
    }
}

static bool can_be_size(const ox_syms *syms, ox_sym sym) {
    return sym != OX_UNKNOWN && (!ox_sym_is_below(syms, sym, 1) || ox_sym_lower(syms, sym) == 0);
}

static ox_sym parse_expression(ox_syms *syms, const char *text, size_t size) {
    ox_arena arena = {.error = syms->exprs.arena->error};
    parser p = {.next = text, .end = text + size, .target = syms};
    ox_syms_init(&p.scratch, &arena);
    ox_sym draft = parse_sum(&p), result = OX_UNKNOWN;
    skip_spaces(&p);
    if (p.next == p.end && can_be_size(&p.scratch, draft))
        result = ox_sym_substitute(syms, &p.scratch, draft, target_symbol, &p);
    ox_syms_free(&p.scratch);
    ox_arena_free(&arena);
    return result;
}

ox_sym ox_sym_parse(ox_syms *syms, const char *text, size_t size) {
    if (size == 0 || (size == 1 && *text == '?'))
        return OX_UNKNOWN;
    if (ox_sym_is_word(text, size) || ox_sym_named(syms, text, size) != OX_UNKNOWN ||
        is_hyphenated_name(syms, text, text + size))
        return ox_sym_symbol(syms, text, size);
    ox_sym result = parse_expression(syms, text, size);
    if (result != OX_UNKNOWN || syms->exprs.arena->error->status == OX_E_MEMORY)
        return result;
    return ox_sym_symbol(syms, text, size);
}
