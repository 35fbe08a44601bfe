// The table of expressions, and the names of symbols.
#include <stdio.h>

#include "sym/internal.h"

typedef union {
    ox_expr expr;
    ox_sym room[3];
} small_expr;

void ox_syms_init(ox_syms *syms, ox_arena *arena) {
    *syms = (ox_syms){0};
    ox_table_init(&syms->exprs, arena, sizeof(ox_expr_info));
    ox_table_init(&syms->names, arena, sizeof(ox_sym));
}

void ox_syms_free(ox_syms *syms) {
    ox_table_free(&syms->exprs);
    ox_table_free(&syms->names);
}

static ox_sym sym_of_key(const void *key) {
    return OX_UNKNOWN | ox_key_id(key);
}

typedef struct {
    uint32_t leaves, mentions, depth;
} extent;

static extent extent_of(const ox_syms *syms, const ox_expr *expr) {
    if (expr->kind == OX_SYM_SYMBOL)
        return (extent){1, 1, 0};
    extent total = {0};
    for (uint32_t i = 0; i < expr->count; i++) {
        ox_sym arg = expr->args[i];
        if (ox_sym_is_const(arg)) {
            bool is_implied = expr->kind == OX_SYM_SUM && (i ? arg == 1 || arg == -1 : arg == 0);
            total.leaves += !is_implied;
            continue;
        }
        const ox_expr_info *part = ox_sym_info(syms, arg);
        total.leaves += part->size;
        total.mentions += part->mentions;
        if (part->depth >= total.depth)
            total.depth = part->depth + 1U;
    }
    return total;
}

ox_sym ox_sym_intern(ox_syms *syms, const ox_expr *expr) {
    size_t size = sizeof *expr + expr->count * sizeof(ox_sym);
    const void *key = ox_table_find(&syms->exprs, expr, size);
    if (key)
        return sym_of_key(key);
    extent total = extent_of(syms, expr);
    if (total.leaves > OX_MAX_LEAVES || total.depth > OX_MAX_DEPTH ||
        !(key = ox_table_intern(&syms->exprs, expr, size)))
        return OX_UNKNOWN;
    *ox_key_payload(key, ox_expr_info) = (ox_expr_info){
        .min = OX_NO_MIN,
        .max = OX_NO_MAX,
        .size = total.leaves,
        .mentions = (uint16_t)total.mentions,
        .depth = (uint8_t)total.depth,
    };
    ox_sym_measure(syms, sym_of_key(key));
    return sym_of_key(key);
}

ox_sym ox_sym_atom(ox_syms *syms, ox_sym_kind kind, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_UNKNOWN;
    small_expr atom = {.room = {0, a, b}};
    atom.expr.kind = kind;
    atom.expr.count = 2;
    return ox_sym_intern(syms, &atom.expr);
}

// `name` is a key of the names table. Its payload is 0 for as long as no symbol bears it.
static void give_name(ox_syms *syms, ox_sym symbol, const char *name) {
    ox_sym_info(syms, symbol)->name = name;
    *ox_key_payload(name, ox_sym) = symbol;
}

static ox_sym new_symbol(ox_syms *syms, const char *name, int64_t min, int64_t max) {
    small_expr unique = {.room = {0, syms->exprs.keys.count}};
    unique.expr.kind = OX_SYM_SYMBOL;
    unique.expr.count = 1;
    ox_sym symbol = ox_sym_intern(syms, &unique.expr);
    if (symbol != OX_UNKNOWN) {
        give_name(syms, symbol, name);
        ox_sym_narrow(syms, symbol, min, max);
    }
    return symbol;
}

static const char *unused_name(ox_syms *syms) {
    for (;;) {
        char text[16];
        int size = snprintf(text, sizeof text, "unk_%u", syms->fresh_count++);
        const char *name = ox_table_intern(&syms->names, text, (size_t)size);
        if (!name || !*ox_key_payload(name, ox_sym))
            return name;
    }
}

ox_sym ox_sym_fresh(ox_syms *syms, int64_t min, int64_t max) {
    const char *name = unused_name(syms);
    ox_sym symbol = name ? new_symbol(syms, name, min, max) : OX_UNKNOWN;
    if (symbol != OX_UNKNOWN)
        ox_sym_info(syms, symbol)->is_fresh = true;
    return symbol;
}

ox_sym ox_sym_declare(ox_syms *syms, const char *name, size_t size, int64_t min, int64_t max) {
    const char *key = ox_table_intern(&syms->names, name, size);
    if (!key)
        return OX_UNKNOWN;
    ox_sym bearer = *ox_key_payload(key, ox_sym);
    if (bearer) {
        if (!ox_sym_info(syms, bearer)->is_fresh)
            return bearer;
        const char *other = unused_name(syms);
        if (!other)
            return OX_UNKNOWN;
        give_name(syms, bearer, other);
        *ox_key_payload(key, ox_sym) = 0;
    }
    return new_symbol(syms, key, min, max);
}

ox_sym ox_sym_symbol(ox_syms *syms, const char *name, size_t size) {
    return ox_sym_declare(syms, name, size, 0, OX_NO_MAX);
}

ox_sym ox_sym_named(const ox_syms *syms, const char *name, size_t size) {
    const char *key = ox_table_find(&syms->names, name, size);
    ox_sym bearer = key ? *ox_key_payload(key, ox_sym) : 0;
    return bearer && !ox_sym_info(syms, bearer)->is_fresh ? bearer : OX_UNKNOWN;
}
