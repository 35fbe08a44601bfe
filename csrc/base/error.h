// The error record. The first failure sticks until it is taken, so a chain of calls that each return a
// harmless placeholder on failure needs only one check, at its end.
#ifndef OX_BASE_ERROR_H
#define OX_BASE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/platform.h"

#define OX_COUNT(array) ((uint32_t)(sizeof(array) / sizeof((array)[0])))

typedef enum {
    OX_OK,
    OX_E_TRACE,    // misuse of a trace
    OX_E_SHAPE,    // sizes or ranks that cannot agree
    OX_E_DTYPE,    // an element or attribute type that is not allowed
    OX_E_MODEL,    // a file or model that cannot be read
    OX_E_ARGUMENT, // a missing, surplus or misspelt argument
    OX_E_VALUE,    // an argument of the right type with a wrong value
    OX_E_INDEX,    // an index or axis out of range
    OX_E_MEMORY,
    OX_E_HOST, // a callback failed, and the host language holds the details
} ox_status;

typedef struct {
    ox_status status;
    bool needs_newer_opset; // the call that failed exists in a newer opset than the trace's
    char message[1019];
} ox_error;

// Records a failure unless one is pending. Always returns false.
OX_COLD bool ox_fail(ox_error *error, ox_status status, const char *format, ...) OX_PRINTF(3, 4);
OX_COLD bool ox_fail_with(ox_error *error, ox_status status, const char *format, va_list args)
    OX_PRINTF(3, 0);
OX_COLD bool ox_fail_memory(ox_error *error);

// Says of the pending failure whether a newer opset has what was asked for. Always returns false.
OX_COLD bool ox_error_needs_newer_opset(ox_error *error, bool is_so);

// Puts "context: " before the pending message. Always returns false.
OX_COLD bool ox_error_prefix(ox_error *error, const char *format, ...) OX_PRINTF(2, 3);

#endif
