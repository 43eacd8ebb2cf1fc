#include "driver.h"

#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

#define X(symbol, ...) #symbol,
const char *const entry_symbols[ENTRY_COUNT] = {ALL_ENTRIES(X)};
#undef X

void *_Atomic driver_functions[ENTRY_COUNT];

/* How glibc before 2.34 loads its own plugins. */
__attribute__((weak)) void *__libc_dlopen_mode(const char *name, int flags);
__attribute__((weak)) void *__libc_dlsym(void *handle, const char *symbol);

static void *find_nothing(__attribute__((unused)) void *handle, __attribute__((unused)) const char *symbol) {
    return NULL;
}

/* A plugin of libc's, such as a name service, can bring libdl in later. Its calls of dlsym still come to us. */
static dlsym_function *dlsym_of_late_libdl(void) {
    void *libdl = __libc_dlopen_mode ? __libc_dlopen_mode("libdl.so.2", RTLD_LAZY) : NULL;
    void *function = libdl ? __libc_dlsym(libdl, "dlsym") : NULL;
    return function ? (dlsym_function *)function : find_nothing;
}

RUNS_EARLY dlsym_function *libc_dlsym(void) {
    static dlsym_function *_Atomic known;
    dlsym_function *function = known;
    if (function) return function;
    function = has_libdl() ? (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : dlsym_of_late_libdl();
    known = function;
    return function;
}

static bool is_nvml(enum entry entry) { return (int)entry >= CUDA_HOOK_COUNT && (int)entry < NVML_END; }

/* The handle is never closed, so the addresses that we keep stay good. */
static void *library_of(enum entry entry, int flags) {
    static void *_Atomic handles[2];
    if (!has_libdl()) return NULL;
    bool nvml = is_nvml(entry);
    void *handle = handles[nvml];
    if (!handle && (handle = dlopen(nvml ? "libnvidia-ml.so.1" : "libcuda.so.1", RTLD_LAZY | flags)))
        handles[nvml] = handle;
    return handle;
}

void *driver_function_if_loaded(enum entry entry) {
    void *library = library_of(entry, RTLD_NOLOAD);
    void *function = library ? libc_dlsym()(library, entry_symbols[entry]) : NULL;
    if (!function && has_libdl()) dlerror(); /* The failure is ours, and the program must not find it. */
    return function;
}

static int missing_from_cuda(void) { return CUDA_ERROR_NOT_FOUND; }
static int missing_from_nvml(void) { return NVML_ERROR_FUNCTION_NOT_FOUND; }

void *driver_load_function(enum entry entry) {
    bool loaded = library_of(entry, 0);
    void *function = driver_function_if_loaded(entry);
    if (!function) function = (void *)(is_nvml(entry) ? missing_from_nvml : missing_from_cuda);
    if (loaded) driver_functions[entry] = function;
    return function;
}

bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    return !REAL(cuStreamIsCapturing)(stream, &status) && status != CU_STREAM_CAPTURE_STATUS_NONE;
}

CUstreamCaptureMode relax_capture(void) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    REAL(cuThreadExchangeStreamCaptureMode)(&mode);
    return mode;
}

void restore_capture(CUstreamCaptureMode mode) { REAL(cuThreadExchangeStreamCaptureMode)(&mode); }
