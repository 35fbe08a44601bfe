// An einsum equation is spelt out: letters for each ellipsis, and the output after an arrow. A faulty
// equation stays faulty, for inference to refuse.
#include "tensor/checks.h"

OX_BECAUSE(einsum_needs_plain_equation);
enum { CHARACTERS = 256, LETTERS = 52 };
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

typedef struct {
    uint32_t uses[CHARACTERS]; // in the inputs' terms
    char spare[LETTERS];       // an ellipsis of n axes becomes the first n of these, in reverse
    int spare_count;
    int widest; // the most axes that an ellipsis has stood for
    char *end;  // of what is written so far
} speller;

static bool write_spares(speller *s, int count) {
    if (count < 0 || count > s->spare_count)
        return false;
    s->widest = count > s->widest ? count : s->widest;
    while (count--)
        *s->end++ = s->spare[count];
    return true;
}

// The term's ellipsis stands for what its letters leave of `rank`.
static bool write_term(speller *s, const char *term, size_t size, int rank) {
    const char *dots = memchr(term, '.', size);
    size_t before = dots && strncmp(dots, "...", 3) == 0 ? (size_t)(dots - term) : size;
    memcpy(s->end, term, before);
    s->end += before;
    if (before == size)
        return true;
    if (size - 3 > OX_MAX_RANK || !write_spares(s, rank - (int)(size - 3)))
        return false;
    memcpy(s->end, dots + 3, size - before - 3);
    s->end += size - before - 3;
    return true;
}

// False if an ellipsis has no known width, or there are too few letters left.
static bool spell(ox_graph *g, speller *s, const char *text, const ox_operand *operands, uint32_t count) {
    const char *arrow = strstr(text, "->");
    const char *end = arrow ? arrow : text + strlen(text);
    for (const char *c = text; c < end; c++)
        s->uses[(unsigned char)*c]++;
    if (s->uses[','] + 1 != count)
        return false;
    for (int i = LETTERS; i--;)
        if (!strchr(text, letters[i]))
            s->spare[s->spare_count++] = letters[i];
    for (uint32_t i = 0; i < count; i++) {
        const char *stop = i + 1 < count ? strchr(text, ',') : end;
        if (!write_term(s, text, (size_t)(stop - text), ox_type_of(g, operands[i].id)->rank))
            return false;
        *s->end++ = i + 1 < count ? ',' : '-';
        text = stop + 1;
    }
    *s->end++ = '>';
    if (arrow) {
        size_t size = strlen(arrow + 2);
        return size <= OX_MAX_RANK && write_term(s, arrow + 2, size, s->widest + (int)size - 3);
    }
    write_spares(s, s->widest);
    for (int i = 0; i < LETTERS; i++)
        if (s->uses[(unsigned char)letters[i]] == 1)
            *s->end++ = letters[i];
    return true;
}

// Transposes each operand as the kernel would, to the order in which the equation first names its letters:
// the second of "btc,bsc->bts" becomes "bcs".
static ox_operand in_first_order(ox_graph *g, char *text, ox_operand *operands, uint32_t count) {
    OX_BECAUSE(empty_einsum_crashes);
    const char *named = ox_arena_copy(&g->scratch, text, strlen(text) + 1);
    char *term = text;
    for (uint32_t i = 0; named && i < count && strspn(term, letters) < strlen(term); i++) {
        const ox_type *type = ox_type_of(g, operands[i].id);
        int rank = type->rank;
        if (rank < 0 || strspn(term, letters) != (size_t)rank)
            break;
        ox_sym order[OX_MAX_RANK];
        const char *old = named + (term - text);
        for (int axis = 0; axis < rank && ox_tensor_may_be_empty(g, type); axis++) {
            int place = axis;
            for (; place && strchr(named, term[place - 1]) > strchr(named, old[axis]); place--) {
                order[place] = order[place - 1];
                term[place] = term[place - 1];
            }
            order[place] = axis;
            term[place] = old[axis];
        }
        if (memcmp(term, old, (size_t)rank) != 0)
            operands[i] = ox_arg(ox_tensor_permute_by(g, operands[i].id, rank, order));
        term += rank + 1;
    }
    return ox_arg_string(text);
}

ox_operand ox_tensor_plain_equation(ox_graph *g, const ox_operand *equation, ox_operand *operands,
                                    uint32_t count) {
    char *text = ox_arena_array(&g->scratch, char, (size_t)equation->count + 1);
    if (!text)
        return ox_arg(0);
    size_t size = 0;
    for (uint32_t i = 0; i < equation->count; i++)
        if ((unsigned char)equation->string[i] > ' ')
            text[size++] = equation->string[i];
    text[size] = '\0';
    if (strstr(text, "->") && !strchr(text, '.'))
        return in_first_order(g, text, operands, count);
    char *spelt = ox_arena_array(&g->scratch, char, size + ((size_t)count + 1) * LETTERS + sizeof "->");
    speller s = {.end = spelt};
    if (!spelt || !spell(g, &s, text, operands, count))
        return ox_arg_string(text);
    *s.end = '\0';
    return in_first_order(g, spelt, operands, count);
}
