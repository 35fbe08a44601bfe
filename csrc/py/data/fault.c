// The only file of the core that needs POSIX. Its handlers are in place only while some thread reads.
#include "py/data/fault.h"

#include <setjmp.h>
#include <signal.h>

#include "py/gil.h"

static const int faults[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier[OX_COUNT(faults)];
static size_t readers; // the GIL guards it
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

static bool survives(void (*read)(void *), void *context) {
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

bool oxpy_try_reading(void (*read)(void *), void *context, size_t size) {
    // The jump does not restore the signal mask, so the handler must not block its signal.
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    for (uint32_t i = 0; !readers && i < OX_COUNT(faults); i++)
        sigaction(faults[i], &action, &earlier[i]);
    readers++;
    PyThreadState *thread = oxpy_release_gil_for(size);
    bool ok = survives(read, context);
    oxpy_take_gil_back(thread);
    readers--;
    for (uint32_t i = 0; !readers && i < OX_COUNT(faults); i++)
        sigaction(faults[i], &earlier[i], NULL);
    return ok;
}
