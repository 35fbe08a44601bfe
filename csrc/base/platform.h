// All that the core needs beyond C11. GCC, Clang and clang-cl have these extensions; Microsoft's cl does not.
#ifndef OX_BASE_PLATFORM_H
#define OX_BASE_PLATFORM_H

#if !defined(__GNUC__) && !defined(__clang__)
#error "oxtrace needs GCC or Clang; on Windows, install LLVM for its clang-cl"
#endif

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__MINGW32__) && !defined(__clang__) // whose plain `printf` means the dialect of 1998
#define OX_PRINTF(format_index, first) __attribute__((format(gnu_printf, format_index, first)))
#else
#define OX_PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#endif

#define OX_COLD __attribute__((cold, noinline))
#define OX_NEVER_INLINE __attribute__((noinline))
#define OX_ALWAYS_INLINE inline __attribute__((always_inline))
#define OX_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define OX_PREFETCH(address) __builtin_prefetch(address)

// In a declaration, makes the type a vector of so many bytes, which may lie anywhere and alias anything.
#define OX_LANES(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))

// They may be added, multiplied, shifted and compared. Dividing them would need a library that Windows lacks.
__extension__ typedef __int128 ox_int128;
__extension__ typedef unsigned __int128 ox_uint128;

// Each stores the result, and says whether that has wrapped around.
#define OX_ADD_OVERFLOWS(a, b, result) __builtin_add_overflow(a, b, result)
#define OX_SUB_OVERFLOWS(a, b, result) __builtin_sub_overflow(a, b, result)
#define OX_MUL_OVERFLOWS(a, b, result) __builtin_mul_overflow(a, b, result)

// Neither takes 0.
static inline int ox_leading_zeros(uint64_t bits) {
    return __builtin_clzll(bits);
}

static inline int ox_trailing_zeros(uint64_t bits) {
    return __builtin_ctzll(bits);
}

// A block for `free`, or NULL. Where the system has huge pages, touching it takes one fault instead of 512.
enum { OX_HUGE_PAGE = 2 << 20 };
void *ox_huge_page(void);

// A hint that all of a new block is about to be written. Mapping its pages at once saves a fault for each.
void ox_will_fill(void *block, size_t size);

// Starts or stops the process's watch for reads of memory that is gone. Calls must not overlap.
void ox_watch_for_faults(bool is_on);

// Calls `read`. If that meets such memory during the watch, this leaves it and returns false.
bool ox_survives_faults(void (*read)(void *context), void *context);

#endif
