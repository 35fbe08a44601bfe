// Symbolic integers. An ox_sym is an int64: either the number itself, or a tagged index of an interned
// expression. So `dim == 1` needs no call, and equal expressions are equal integers. Test ox_sym_is_const
// before using one with < or >.
//
// No function here fails. An overflow, a division by zero, an expression past the size limit or an operand
// that is OX_UNKNOWN gives OX_UNKNOWN; running out of memory also sets the error record.
//
// Results hold for all values of the symbols within their bounds, given that no divisor is zero and that
// what is compared, or passed to min or max, is computed in int64 without overflow.
#ifndef OX_SYM_SYM_H
#define OX_SYM_SYM_H

#include "base/table.h"
#include "base/text.h"

typedef int64_t ox_sym;

#define OX_SYM_TAG 0xA5C3965AU
#define OX_UNKNOWN ((ox_sym)((uint64_t)OX_SYM_TAG << 32)) // not equal to anything, itself included
#define OX_NO_MIN INT64_MIN
#define OX_NO_MAX INT64_MAX

static inline bool ox_sym_is_const(ox_sym sym) {
    return (uint64_t)sym >> 32 != OX_SYM_TAG;
}

static inline bool ox_sym_is_expr(ox_sym sym) {
    return !ox_sym_is_const(sym) && sym != OX_UNKNOWN;
}

// A number from outside. The few that look like a tagged index become OX_UNKNOWN.
static inline ox_sym ox_sym_of(int64_t number) {
    return ox_sym_is_const(number) ? number : OX_UNKNOWN;
}

typedef enum {
    OX_SYM_SYMBOL,
    OX_SYM_SUM,     // args: constant, then pairs of (coefficient, term); a term is never a sum or a number
    OX_SYM_PRODUCT, // args: two or more factors, none of them a sum, a product or a number
    OX_SYM_FLOORDIV,
    OX_SYM_MOD, // has the sign of the divisor, as in Python
    OX_SYM_MIN,
    OX_SYM_MAX,
} ox_sym_kind;

// The args of a symbol are private to sym/. Those of the last four kinds are the two operands.
typedef struct {
    uint32_t kind;
    uint32_t count;
    ox_sym args[];
} ox_expr;

enum { OX_SYM_SAMPLES = 4 };

// What tracing has relied on, and so must guard: dropping the Slice of `x[:8]` relies on the maximum of its
// size. An expression hands its marks down to its parts.
enum {
    OX_RELIES_ON_MIN = 1,
    OX_RELIES_ON_MAX = 2,
    OX_RELIES_ON_VALUE = 4,   // it was used as a number, which is read from one of the tensors that have it
    OX_IS_COMPARED = 8,       // private to trace/assumptions.c
    OX_IS_COMPUTED_WITH = 16, // private to trace/inferred.c
    OX_IS_OPERAND = 32,       // it was computed or compared with, which may leave no sign of it in the result
};

// What is known about an expression. The last four fields belong to the layers above.
typedef struct {
    // Its value at a few points within the symbols' bounds, which refutes most false claims at once.
    ox_sym samples[OX_SYM_SAMPLES];
    int64_t min, max;  // inclusive bounds
    const char *name;  // of a symbol
    uint32_t size;     // leaves in its printed form
    uint16_t mentions; // those of the leaves that are symbols
    uint8_t depth;     // of its tree; 0 for a symbol
    bool is_fresh;     // a symbol that the tracer made up
    uint8_t relied;
    int16_t axis;      // where the value can be read at run time: this axis of `source`, or if -1 ...
    ox_id source;      // ... the integer scalar `source` itself
    ox_id as_value[2]; // the last values computed from it: as a scalar, and with shape [1]
    ox_id argument;    // the first input that has it as a size, of the latest function with such an input
} ox_expr_info;

enum { OX_SYM_RECENT_BITS = 3, OX_SYM_RECENT_WAYS = 4 };

typedef struct {
    ox_table exprs; // ox_expr, with ox_expr_info as the payload
    ox_table names; // of symbols, with the ox_sym as the payload
    uint32_t fresh_count;
    uint32_t nesting, steps; // effort spent on the operation in progress
    struct ox_sym_recent {
        char sign; // of the operation
        ox_sym a, b, result;
    } recent[1 << OX_SYM_RECENT_BITS][OX_SYM_RECENT_WAYS]; // newest first
} ox_syms;

void ox_syms_init(ox_syms *syms, ox_arena *arena);
void ox_syms_free(ox_syms *syms);

// Neither takes a constant or OX_UNKNOWN.
static inline const ox_expr *ox_sym_expr(const ox_syms *syms, ox_sym sym) {
    return ox_table_key(&syms->exprs, (ox_id)sym);
}
static inline ox_expr_info *ox_sym_info(const ox_syms *syms, ox_sym sym) {
    return ox_key_payload(ox_sym_expr(syms, sym), ox_expr_info);
}

// The symbol of that name; a new one is a size, from 0 up. A fresh symbol gives up its name to it.
ox_sym ox_sym_symbol(ox_syms *syms, const char *name, size_t size);
// The same, with the bounds that a new one gets.
ox_sym ox_sym_declare(ox_syms *syms, const char *name, size_t size, int64_t min, int64_t max);
// The symbol that the user gave this name, or OX_UNKNOWN.
ox_sym ox_sym_named(const ox_syms *syms, const char *name, size_t size);
// A symbol unlike any other, under a name that is not in use.
ox_sym ox_sym_fresh(ox_syms *syms, int64_t min, int64_t max);
// Narrows a symbol's bounds. False, with nothing changed, if no value would be left.
bool ox_sym_narrow(ox_syms *syms, ox_sym symbol, int64_t min, int64_t max);

ox_sym ox_sym_add(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_sub(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_mul(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_floordiv(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_mod(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_min(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_max(ox_syms *syms, ox_sym a, ox_sym b);
ox_sym ox_sym_product(ox_syms *syms, const ox_sym *factors, size_t count);

// Bounds of any ox_sym; OX_NO_MIN and OX_NO_MAX where there is none. Reading one relies on it.
int64_t ox_sym_lower(const ox_syms *syms, ox_sym sym);
int64_t ox_sym_upper(const ox_syms *syms, ox_sym sym);
// Whether it is always below the number. Only a yes relies on a bound.
bool ox_sym_is_below(const ox_syms *syms, ox_sym sym, int64_t number);
void ox_sym_rely(const ox_syms *syms, ox_sym sym, uint8_t relied);

// OX_YES and OX_NO hold for every value of the symbols.
typedef enum { OX_NO, OX_YES, OX_MAYBE } ox_proof;
ox_proof ox_sym_equal(ox_syms *syms, ox_sym a, ox_sym b);
ox_proof ox_sym_less(ox_syms *syms, ox_sym a, ox_sym b);
ox_proof ox_sym_at_most(ox_syms *syms, ox_sym a, ox_sym b);

// Rebuilds an expression of `from` in `to`, which may be the same set, with each symbol replaced.
typedef ox_sym ox_sym_replacer(void *context, ox_sym symbol);
// The same, but `choose` gives each min and max from its rebuilt operands.
typedef ox_sym ox_sym_chooser(void *context, ox_sym_kind kind, ox_sym a, ox_sym b);
ox_sym ox_sym_settle(ox_syms *to, const ox_syms *from, ox_sym sym, ox_sym_replacer *replace,
                     ox_sym_chooser *choose, void *context);
static inline ox_sym ox_sym_substitute(ox_syms *to, const ox_syms *from, ox_sym sym, ox_sym_replacer *replace,
                                       void *context) {
    return ox_sym_settle(to, from, sym, replace, NULL, context);
}

// Python syntax with `min` and `max`: "past + seq", "(h + 1) // 2", "2*n". OX_UNKNOWN prints as "?".
// Inside a larger expression, a name that is not one word is quoted: "2*'batch-size'".
void ox_sym_print(const ox_syms *syms, ox_sym sym, ox_text *text);

// The same as exporters write it, with `Min` and `Max`. A fresh symbol that `is_inner` picks is spelt as
// onnx's inference spells its own, "unk__0", and quoted inside a larger expression.
typedef bool ox_sym_picker(const void *context, ox_sym symbol);
void ox_sym_print_for_file(const ox_syms *syms, ox_sym sym, ox_text *text, ox_sym_picker *is_inner,
                           const void *context);

// Reads what these two write, with any spacing. Other text is the name of one symbol, and so is
// "batch-size" unless both words are symbols already, and what cannot be a size, such as "-1". Empty text
// and "?" give OX_UNKNOWN.
ox_sym ox_sym_parse(ox_syms *syms, const char *text, size_t size);

#endif
