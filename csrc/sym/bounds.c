// What is cached about the value of each expression: its bounds, by interval arithmetic, and its samples.
#include "base/hash.h"
#include "sym/internal.h"

typedef ox_int128 wide;

// A min of OX_NO_MIN and a max of OX_NO_MAX stand for infinity.
typedef struct {
    int64_t min, max;
} range;

static wide lesser(wide a, wide b) {
    return a < b ? a : b;
}

static wide greater(wide a, wide b) {
    return a > b ? a : b;
}

static int64_t saturated(wide number) {
    return (int64_t)greater(OX_NO_MIN, lesser(number, OX_NO_MAX));
}

// Infinity becomes 2^63, which any factor but 0 takes to an end of int64 again.
static wide wide_max(range r) {
    return (wide)r.max + (r.max == OX_NO_MAX);
}

static int64_t floor_quotient(int64_t a, int64_t b) {
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

ox_sym ox_sym_fold(ox_sym_kind kind, ox_sym a, ox_sym b) {
    if (a == OX_UNKNOWN || b == OX_UNKNOWN)
        return OX_UNKNOWN;
    int64_t result;
    switch (kind) {
    case OX_SYM_SUM: return OX_ADD_OVERFLOWS(a, b, &result) ? OX_UNKNOWN : ox_sym_of(result);
    case OX_SYM_PRODUCT: return OX_MUL_OVERFLOWS(a, b, &result) ? OX_UNKNOWN : ox_sym_of(result);
    case OX_SYM_FLOORDIV:
        return b == 0 || (b == -1 && a == INT64_MIN) ? OX_UNKNOWN : ox_sym_of(floor_quotient(a, b));
    case OX_SYM_MOD:
        if (b == 0)
            return OX_UNKNOWN;
        result = b == -1 ? 0 : a % b;
        return ox_sym_of(result != 0 && (result < 0) != (b < 0) ? result + b : result);
    case OX_SYM_MIN: return a < b ? a : b;
    default: return a > b ? a : b;
    }
}

static range range_of(const ox_syms *syms, ox_sym sym) {
    if (ox_sym_is_const(sym))
        return (range){sym, sym};
    if (sym == OX_UNKNOWN)
        return (range){OX_NO_MIN, OX_NO_MAX};
    const ox_expr_info *info = ox_sym_info(syms, sym);
    return (range){info->min, info->max};
}

// Whether it rises with each of its operands, if it is no sum.
static bool is_rising(const ox_syms *syms, const ox_expr *expr) {
    for (uint32_t i = 0; expr->kind == OX_SYM_PRODUCT && i < expr->count; i++)
        if (ox_sym_info(syms, expr->args[i])->depth || ox_sym_info(syms, expr->args[i])->min < 0)
            return false;
    return expr->kind == OX_SYM_FLOORDIV ? expr->args[1] > 0 : expr->kind != OX_SYM_MOD;
}

void ox_sym_rely(const ox_syms *syms, ox_sym sym, uint8_t relied) {
    enum { BOUNDS = OX_RELIES_ON_MIN | OX_RELIES_ON_MAX };
    if (!ox_sym_is_expr(sym) || (ox_sym_info(syms, sym)->relied & relied) == relied)
        return;
    ox_sym_info(syms, sym)->relied |= relied;
    const ox_expr *expr = ox_sym_expr(syms, sym);
    if (relied & BOUNDS && !is_rising(syms, expr))
        relied |= BOUNDS;
    bool is_one_sided = (relied & BOUNDS) && (relied & BOUNDS) != BOUNDS;
    for (uint32_t i = 0; expr->kind != OX_SYM_SYMBOL && i < expr->count; i++) {
        bool is_subtracted = expr->kind == OX_SYM_SUM && i && expr->args[i - 1] < 0;
        ox_sym_rely(syms, expr->args[i], is_subtracted && is_one_sided ? relied ^ BOUNDS : relied);
    }
}

bool ox_sym_is_below(const ox_syms *syms, ox_sym sym, int64_t number) {
    return range_of(syms, sym).max < number && ox_sym_upper(syms, sym) < number;
}

int64_t ox_sym_lower(const ox_syms *syms, ox_sym sym) {
    ox_sym_rely(syms, sym, OX_RELIES_ON_MIN);
    return range_of(syms, sym).min;
}

int64_t ox_sym_upper(const ox_syms *syms, ox_sym sym) {
    ox_sym_rely(syms, sym, OX_RELIES_ON_MAX);
    return range_of(syms, sym).max;
}

static range range_sum(range a, range b) {
    return (range){a.min == OX_NO_MIN || b.min == OX_NO_MIN ? OX_NO_MIN : saturated((wide)a.min + b.min),
                   a.max == OX_NO_MAX || b.max == OX_NO_MAX ? OX_NO_MAX : saturated((wide)a.max + b.max)};
}

static range range_product(range a, range b) {
    wide corners[] = {(wide)a.min * b.min, a.min * wide_max(b), wide_max(a) * b.min,
                      wide_max(a) * wide_max(b)};
    return (range){saturated(lesser(lesser(corners[0], corners[1]), lesser(corners[2], corners[3]))),
                   saturated(greater(greater(corners[0], corners[1]), greater(corners[2], corners[3])))};
}

static range negated(range r) {
    return range_product(r, (range){-1, -1});
}

// Of a // b or a % b, over the positive values of b, of which there are some.
static range positive_division(ox_sym_kind kind, range a, range b) {
    if (kind == OX_SYM_MOD) {
        int64_t below_divisor = b.max - (b.max != OX_NO_MAX);
        return (range){0, a.min >= 0 && a.max < below_divisor ? a.max : below_divisor};
    }
    int64_t least = b.min > 1 ? b.min : 1;
    range result = a;
    if (a.min >= 0)
        result.min = b.max == OX_NO_MAX ? 0 : a.min / b.max;
    else if (a.min != OX_NO_MIN)
        result.min = floor_quotient(a.min, least);
    if (a.max < 0)
        result.max = b.max == OX_NO_MAX ? -1 : floor_quotient(a.max, b.max);
    else if (a.max != OX_NO_MAX)
        result.max = a.max / least;
    return result;
}

static range range_division(ox_sym_kind kind, range a, range b) {
    if (b.min >= 0)
        return b.max > 0 ? positive_division(kind, a, b) : (range){OX_NO_MIN, OX_NO_MAX};
    range negative = positive_division(kind, negated(a), negated(b));
    if (kind == OX_SYM_MOD)
        negative = negated(negative);
    if (b.max <= 0)
        return negative;
    range positive = positive_division(kind, a, b);
    return (range){(int64_t)lesser(negative.min, positive.min), (int64_t)greater(negative.max, positive.max)};
}

static range range_step(ox_sym_kind kind, range a, range b) {
    switch (kind) {
    case OX_SYM_SUM: return range_sum(a, b);
    case OX_SYM_PRODUCT: return range_product(a, b);
    case OX_SYM_MIN: return (range){(int64_t)lesser(a.min, b.min), (int64_t)lesser(a.max, b.max)};
    case OX_SYM_MAX: return (range){(int64_t)greater(a.min, b.min), (int64_t)greater(a.max, b.max)};
    default: return range_division(kind, a, b);
    }
}

// The points are: every symbol at its least, and then scattered ever more widely.
static void sample_symbol(ox_sym symbol, ox_expr_info *info) {
    static const uint64_t spreads[OX_SYM_SAMPLES] = {1, 8, 256, 16384};
    wide least = info->min == OX_NO_MIN ? lesser(info->max, 0) - 100 : info->min;
    for (int point = 0; point < OX_SYM_SAMPLES; point++) {
        uint64_t offset = (ox_hash_mix((uint64_t)symbol, spreads[point] << 16) >> 32) % spreads[point];
        info->samples[point] = ox_sym_of(saturated(lesser(least + offset, info->max)));
    }
}

void ox_sym_measure(const ox_syms *syms, ox_sym sym) {
    const ox_expr *expr = ox_sym_expr(syms, sym);
    ox_expr_info *info = ox_sym_info(syms, sym);
    if (expr->kind == OX_SYM_SYMBOL) {
        sample_symbol(sym, info);
        return;
    }
    range total = range_of(syms, expr->args[0]);
    for (int point = 0; point < OX_SYM_SAMPLES; point++)
        info->samples[point] = ox_sym_sample(syms, expr->args[0], point);
    for (uint32_t i = 1; i < expr->count; i++) {
        int64_t scale = expr->kind == OX_SYM_SUM ? expr->args[i++] : 1;
        range part = range_of(syms, expr->args[i]);
        total = range_step(expr->kind, total, scale == 1 ? part : range_product(part, (range){scale, scale}));
        for (int point = 0; point < OX_SYM_SAMPLES; point++) {
            ox_sym value = ox_sym_fold(OX_SYM_PRODUCT, scale, ox_sym_sample(syms, expr->args[i], point));
            info->samples[point] = ox_sym_fold(expr->kind, info->samples[point], value);
        }
    }
    // What was known stays true. The two disagree only if a divisor can now be nothing but zero.
    total = (range){(int64_t)greater(total.min, info->min), (int64_t)lesser(total.max, info->max)};
    if (total.min <= total.max) {
        info->min = total.min;
        info->max = total.max;
    }
}

bool ox_sym_narrow(ox_syms *syms, ox_sym symbol, int64_t min, int64_t max) {
    range old = range_of(syms, symbol);
    range narrowed = {(int64_t)greater(old.min, min), (int64_t)lesser(old.max, max)};
    if (narrowed.min > narrowed.max)
        return false;
    if (!ox_sym_is_expr(symbol) || (narrowed.min == old.min && narrowed.max == old.max))
        return true;
    ox_sym_info(syms, symbol)->min = narrowed.min;
    ox_sym_info(syms, symbol)->max = narrowed.max;
    memset(syms->recent, 0, sizeof syms->recent);
    // Whatever contains the symbol comes after it, and after all its other parts.
    for (ox_sym later = symbol; (ox_id)later <= syms->exprs.keys.count; later++)
        ox_sym_measure(syms, later);
    return true;
}
