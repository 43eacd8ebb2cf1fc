/* The driver's own functions, found when they are first needed. */
#pragma once

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "entries.h"

/* Before glibc 2.34 these are in libdl, which many images lack, and a preload's missing dependency stops every program.
 * Weak references need no libdl. They are null in a program that started without it, and so without the driver. */
#pragma weak dladdr
#pragma weak dlclose
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlvsym

/* For code that runs while a sanitizer is still starting. It must not call libc's string functions either. */
#define RUNS_EARLY __attribute__((no_sanitize("address", "thread", "undefined")))

RUNS_EARLY static inline bool has_libdl(void) { return dlopen != NULL; }

typedef void *dlsym_function(void *, const char *);

extern const char *const entry_symbols[ENTRY_COUNT];
extern void *_Atomic driver_functions[ENTRY_COUNT];

dlsym_function *libc_dlsym(void);

/* Null if the driver lacks it, or if the program has not loaded the driver. */
void *driver_function_if_loaded(enum entry entry);

/* One that the driver lacks is stood in for by one that fails. */
void *driver_load_function(enum entry entry);

static inline void *driver_function(enum entry entry) {
    void *function = atomic_load_explicit(&driver_functions[entry], memory_order_acquire);
    return function ? function : driver_load_function(entry);
}

#define REAL(symbol) ((__typeof__(&symbol))driver_function(ENTRY_##symbol))

static inline CUstream own_if_null(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

bool is_capturing(CUstream stream);

/* Our own calls go between these two, or they could break a capture on any thread. */
CUstreamCaptureMode relax_capture(void);
void restore_capture(CUstreamCaptureMode mode);
