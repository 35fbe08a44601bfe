// Expressions as Python source. Parts are ordered by their text, not by when they were made.
#include <inttypes.h>
#include <stdio.h>

#include "sym/internal.h"

typedef struct {
    const ox_syms *syms;
    ox_text *text;
    ox_sym_picker *is_inner; // only for a file
    const void *context;
} printer;

// A part that has been printed, and waits further up the buffer to be copied into its place.
typedef struct {
    size_t start, size;
    ox_term term;
} piece;

static void print(printer p, ox_sym sym);

// Prints nothing if the symbol keeps its name, as it does when another symbol has the new one.
static bool print_as_unknown(printer p, ox_sym symbol, const char *quote) {
    const ox_expr_info *info = ox_sym_info(p.syms, symbol);
    if (!p.is_inner || !info->is_fresh || !p.is_inner(p.context, symbol))
        return false;
    char name[32];
    (void)snprintf(name, sizeof name, "unk_%s", strchr(info->name, '_'));
    if (ox_sym_named(p.syms, name, strlen(name)) != OX_UNKNOWN)
        return false;
    ox_text_format(p.text, "%s%s%s", quote, name, quote);
    return true;
}

static void print_name(printer p, ox_sym symbol) {
    const char *name = ox_sym_info(p.syms, symbol)->name;
    if (!print_as_unknown(p, symbol, ""))
        ox_text_append(p.text, name, ox_key_size(name));
}

static bool is_division(const ox_syms *syms, ox_sym sym) {
    return ox_sym_is(syms, sym, OX_SYM_FLOORDIV) || ox_sym_is(syms, sym, OX_SYM_MOD);
}

// A name such as "batch-size" must not be read as part of the expression around it.
static void print_quoted(printer p, const char *name) {
    ox_text_add(p.text, "'");
    for (size_t i = 0; i < ox_key_size(name); i++) {
        ox_text_add(p.text, name[i] == '\'' || name[i] == '\\' ? "\\" : "");
        ox_text_append(p.text, &name[i], 1);
    }
    ox_text_add(p.text, "'");
}

static void print_part(printer p, ox_sym sym, bool in_parentheses) {
    const char *name = ox_sym_is_expr(sym) ? ox_sym_info(p.syms, sym)->name : NULL;
    ox_text_add(p.text, in_parentheses ? "(" : "");
    if (name && !ox_sym_is_word(name, ox_key_size(name)))
        print_quoted(p, name);
    else if (!name || !print_as_unknown(p, sym, "'"))
        print(p, sym);
    ox_text_add(p.text, in_parentheses ? ")" : "");
}

static void print_operand(printer p, ox_sym sym) {
    bool stands_alone = ox_sym_is_const(sym)
                            ? sym >= 0
                            : ox_sym_is(p.syms, sym, OX_SYM_SYMBOL) || ox_sym_is_extremum(p.syms, sym);
    print_part(p, sym, !stands_alone);
}

// Positive terms come first, then negative ones, then numbers.
static int rank_of(ox_term term) {
    return ox_sym_is_const(term.monomial) ? 2 : term.coefficient < 0;
}

static bool precedes(const ox_text *text, const piece *a, const piece *b) {
    if (rank_of(a->term) != rank_of(b->term))
        return rank_of(a->term) < rank_of(b->term);
    size_t shared = a->size < b->size ? a->size : b->size;
    int order = shared ? memcmp(text->data + a->start, text->data + b->start, shared) : 0;
    return order ? order < 0 : a->size < b->size;
}

// Prints a term's monomial and files it among the `count` sorted pieces.
static void add_piece(printer p, piece *pieces, uint32_t count, ox_term term, bool in_parentheses) {
    piece added = {.start = p.text->size, .term = term};
    print_part(p, term.monomial, in_parentheses);
    added.size = p.text->size - added.start;
    for (; count > 0 && precedes(p.text, &added, &pieces[count - 1]); count--)
        pieces[count] = pieces[count - 1];
    pieces[count] = added;
}

static void copy_piece(ox_text *text, const piece *part) {
    if (part->size && ox_text_reserve(text, part->size))
        ox_text_append(text, text->data + part->start, part->size);
}

static uint64_t magnitude(int64_t number) {
    return number < 0 ? -(uint64_t)number : (uint64_t)number;
}

static void join_terms(printer p, const piece *pieces, uint32_t count, int64_t constant) {
    bool constant_leads = constant > 0 && count > 0 && pieces[0].term.coefficient < 0; // 5 - n
    if (constant_leads)
        print(p, constant);
    for (uint32_t i = 0; i < count; i++) {
        ox_term term = pieces[i].term;
        bool leads = i == 0 && !constant_leads, is_scaled = magnitude(term.coefficient) != 1;
        ox_text_add(p.text, term.coefficient < 0 ? (leads ? "-" : " - ") : (leads ? "" : " + "));
        if (is_scaled)
            ox_text_format(p.text, "%" PRIu64 "*", magnitude(term.coefficient));
        bool in_parentheses =
            is_division(p.syms, term.monomial) && (is_scaled || (leads && term.coefficient < 0));
        ox_text_add(p.text, in_parentheses ? "(" : "");
        copy_piece(p.text, &pieces[i]);
        ox_text_add(p.text, in_parentheses ? ")" : "");
    }
    if (constant != 0 && !constant_leads)
        ox_text_format(p.text, " %c %" PRIu64, constant < 0 ? '-' : '+', magnitude(constant));
}

static void join(printer p, const piece *pieces, uint32_t count, const char *separator) {
    for (uint32_t i = 0; i < count; i++) {
        ox_text_add(p.text, i ? separator : "");
        copy_piece(p.text, &pieces[i]);
    }
}

// How many parts a sum, a product or a chain of min or of max prints.
static uint32_t part_count(const ox_syms *syms, const ox_expr *expr) {
    if (expr->kind == OX_SYM_SUM || expr->kind == OX_SYM_PRODUCT)
        return expr->kind == OX_SYM_SUM ? expr->count / 2 : expr->count;
    uint32_t count = 2;
    for (; ox_sym_is(syms, expr->args[0], expr->kind); expr = ox_sym_expr(syms, expr->args[0]))
        count++;
    return count;
}

static void print_sorted(printer p, ox_sym sym) {
    const ox_expr *expr = ox_sym_expr(p.syms, sym);
    ox_sym_kind kind = expr->kind;
    uint32_t count = part_count(p.syms, expr);
    piece *pieces = ox_zeroed(p.text->error, count, sizeof *pieces);
    if (!pieces)
        return;
    size_t start = p.text->size;
    ox_sym chain = sym;
    for (uint32_t i = 0; i < count; i++) {
        if (kind == OX_SYM_SUM) {
            add_piece(p, pieces, i, ox_sym_term(p.syms, sym, i + 1), false);
        } else if (kind == OX_SYM_PRODUCT) {
            add_piece(p, pieces, i, (ox_term){1, expr->args[i]}, is_division(p.syms, expr->args[i]));
        } else if (i + 1 < count) {
            add_piece(p, pieces, i, (ox_term){1, ox_sym_expr(p.syms, chain)->args[1]}, false);
            chain = ox_sym_expr(p.syms, chain)->args[0];
        } else {
            add_piece(p, pieces, i, (ox_term){1, chain}, false);
        }
    }
    size_t joined = p.text->size;
    if (kind == OX_SYM_SUM) {
        join_terms(p, pieces, count, expr->args[0]);
    } else if (kind == OX_SYM_PRODUCT) {
        join(p, pieces, count, "*");
    } else {
        ox_text_add(p.text, p.is_inner ? "M" : "m");
        ox_text_add(p.text, kind == OX_SYM_MIN ? "in(" : "ax(");
        join(p, pieces, count, ", ");
        ox_text_add(p.text, ")");
    }
    if (joined > start) {
        memmove(p.text->data + start, p.text->data + joined, p.text->size - joined);
        p.text->size -= joined - start;
    }
    ox_free(pieces);
}

static void print(printer p, ox_sym sym) {
    if (ox_sym_is_const(sym)) {
        ox_text_format(p.text, "%" PRId64, sym);
    } else if (sym == OX_UNKNOWN) {
        ox_text_add(p.text, "?");
    } else if (ox_sym_is(p.syms, sym, OX_SYM_SYMBOL)) {
        print_name(p, sym);
    } else if (is_division(p.syms, sym)) {
        const ox_expr *expr = ox_sym_expr(p.syms, sym);
        print_operand(p, expr->args[0]);
        ox_text_add(p.text, expr->kind == OX_SYM_MOD ? " % " : " // ");
        print_operand(p, expr->args[1]);
    } else {
        print_sorted(p, sym);
    }
}

void ox_sym_print(const ox_syms *syms, ox_sym sym, ox_text *text) {
    print((printer){syms, text, NULL, NULL}, sym);
}

void ox_sym_print_for_file(const ox_syms *syms, ox_sym sym, ox_text *text, ox_sym_picker *is_inner,
                           const void *context) {
    print((printer){syms, text, is_inner, context}, sym);
}
