// The only file of the core that calls the operating system.
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#else
#define _XOPEN_SOURCE 700 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define _DEFAULT_SOURCE   // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <stdlib.h>

#include "base/platform.h"

#ifdef __linux__

#ifndef MADV_POPULATE_WRITE // of Linux 5.14; older kernels refuse it, which does no harm
#define MADV_POPULATE_WRITE 23
#endif

void *ox_huge_page(void) {
    void *block = aligned_alloc(OX_HUGE_PAGE, OX_HUGE_PAGE);
    if (block)
        (void)madvise(block, OX_HUGE_PAGE, MADV_HUGEPAGE);
    return block;
}

void ox_will_fill(void *block, size_t size) {
    enum { LARGEST_PAGE = 64 << 10, MOST_AT_ONCE = 4 * OX_HUGE_PAGE };
    if (size < (size_t)2 * LARGEST_PAGE)
        return;
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t lead = -(uintptr_t)block % page;
    char *start = (char *)block + lead;
    size = (size - lead) / page * page;
    if (size >= OX_HUGE_PAGE)
        (void)madvise(start, size, MADV_HUGEPAGE);
    unsigned char state = 0; // a block that was in use before has its pages
    if (size <= MOST_AT_ONCE && mincore(start + size - page, page, &state) == 0 && !(state & 1))
        (void)madvise(start, size, MADV_POPULATE_WRITE);
}

#else

void *ox_huge_page(void) {
    return malloc(OX_HUGE_PAGE);
}

void ox_will_fill(void *block, size_t size) {
    (void)block;
    (void)size;
}

#endif

#ifdef _WIN32

static void *handler;
static _Thread_local CONTEXT *volatile way_out;

static LONG CALLBACK on_fault(EXCEPTION_POINTERS *fault) {
    DWORD code = fault->ExceptionRecord->ExceptionCode;
    if (!way_out || (code != EXCEPTION_ACCESS_VIOLATION && code != EXCEPTION_IN_PAGE_ERROR))
        return EXCEPTION_CONTINUE_SEARCH;
    *fault->ContextRecord = *way_out;
    return EXCEPTION_CONTINUE_EXECUTION;
}

void ox_watch_for_faults(bool is_on) {
    if (is_on)
        handler = AddVectoredExceptionHandler(1, on_fault);
    else if (handler)
        RemoveVectoredExceptionHandler(handler);
}

// After a fault, RtlCaptureContext returns again. Only `stage` is read then, and the second count tells so.
static OX_NEVER_INLINE void read_or_resume(void (*read)(void *), void *context,
                                           volatile int *volatile stage) {
    CONTEXT place;
    RtlCaptureContext(&place);
    if (++*stage > 1)
        return;
    way_out = &place;
    read(context);
    way_out = NULL;
}

bool ox_survives_faults(void (*read)(void *), void *context) {
    volatile int stage = 0;
    read_or_resume(read, context, &stage);
    way_out = NULL;
    return stage == 1;
}

#else

static const int faults[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier[2];
static _Thread_local sigjmp_buf *volatile way_out;

static void on_fault(int number, siginfo_t *info, void *context) {
    if (way_out)
        siglongjmp(*way_out, 1);
    const struct sigaction *action = &earlier[number == SIGBUS]; // the fault is another thread's
    if (action->sa_flags & SA_SIGINFO) {
        action->sa_sigaction(number, info, context);
    } else {
        sigaction(number, action, NULL);
        (void)raise(number);
    }
}

void ox_watch_for_faults(bool is_on) {
    // The jump does not restore the signal mask, so the handler must not block its signal.
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    for (int i = 0; i < 2; i++)
        sigaction(faults[i], is_on ? &action : &earlier[i], is_on ? &earlier[i] : NULL);
}

bool ox_survives_faults(void (*read)(void *), void *context) {
    sigjmp_buf place;
    if (sigsetjmp(place, 0)) {
        way_out = NULL;
        return false;
    }
    way_out = &place;
    read(context);
    way_out = NULL;
    return true;
}

#endif
