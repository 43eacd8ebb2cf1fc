/* Programs that look functions up at run time get ours: through dlsym, and through cuGetProcAddress. */
#include <string.h>

#include "../base/driver.h"
#include "../base/log.h"

#define NO_HOOK (-1)

static const struct hook {
    void *function;
    const char *name;
    int since;
} hooks[HOOK_COUNT] = {
#define X(symbol, name, since, parameters) {(void *)symbol, #name, since},
    CUDA_HOOKS(X) NVML_HOOKS(X)
#undef X
};

RUNS_EARLY static int hook_of_symbol(const char *symbol) {
    if (symbol[0] != 'c' && symbol[0] != 'n') return NO_HOOK;
    for (int hook = 0; hook < HOOK_COUNT; hook++)
        for (const char *ours = entry_symbols[hook], *theirs = symbol; *ours == *theirs; ours++, theirs++)
            if (!*ours) return hook;
    return NO_HOOK;
}

/* A tail call here would make glibc take our caller's caller for the one who asks. */
static __attribute__((noinline)) void *ask_as_ourselves(void *handle, const char *symbol) {
    void *volatile found = libc_dlsym()(handle, symbol);
    return found;
}

/* A library that was opened privately also sees those that it depends on. */
static void *ask_dependencies_of(const void *caller, const char *symbol) {
    Dl_info object;
    void *handle = dladdr(caller, &object) ? dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle) return NULL;
    void *found = ask_as_ourselves(handle, symbol);
    dlclose(handle);
    return found;
}

static bool in_one_object(const void *first, const void *second) {
    Dl_info a, b;
    return dladdr(first, &a) && dladdr(second, &b) && a.dli_fbase == b.dli_fbase;
}

/* Works out what the answer would be without us, and swaps it only if that is the driver's own function. */
static void *dlsym_of_hook(void *handle, const char *symbol) {
    const void *caller = __builtin_return_address(0);
    int hook = hook_of_symbol(symbol);
    void *ours = hooks[hook].function, *drivers = driver_function_if_loaded(hook);

    void *found = ask_as_ourselves(handle, symbol);
    if (found == ours) found = ask_as_ourselves(RTLD_NEXT, symbol);
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT) {
        if (!found) found = ask_dependencies_of(caller, symbol);
        if (found == ours) found = NULL;
        /* Another wrapper must never be sent back to itself, or to one before it. */
        if (handle == RTLD_NEXT && found && (drivers || in_one_object(found, caller))) found = drivers;
        if (found) dlerror();
        else ask_as_ourselves(RTLD_NEXT, symbol); /* For dlerror's sake. */
    }
    return found && found == drivers ? ours : found;
}

RUNS_EARLY __attribute__((used)) dlsym_function *choose_dlsym(const char *symbol) {
    return symbol && has_libdl() && hook_of_symbol(symbol) != NO_HOOK ? dlsym_of_hook : libc_dlsym();
}

/* glibc resolves RTLD_NEXT and RTLD_DEFAULT from the return address, so we must jump to it and not call it.
 * No C compiler promises that. */
// clang-format off
__asm__(".text\n.globl dlsym\n.type dlsym, %function\n.p2align 4\ndlsym:\n.cfi_startproc\n"
#if defined(__x86_64__)
        "endbr64\n"
        "sub $24, %rsp\n.cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\nmov %rsi, 8(%rsp)\nmov %rsi, %rdi\n"
        "call choose_dlsym\n"
        "mov (%rsp), %rdi\nmov 8(%rsp), %rsi\n"
        "add $24, %rsp\n.cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#elif defined(__aarch64__)
        "stp x29, x30, [sp, -32]!\n.cfi_adjust_cfa_offset 32\n.cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, 16]\nmov x0, x1\n"
        "bl choose_dlsym\n"
        "mov x16, x0\nldp x0, x1, [sp, 16]\n"
        "ldp x29, x30, [sp], 32\n.cfi_adjust_cfa_offset -32\n.cfi_restore x30\n"
        "br x16\n"
#endif
        ".cfi_endproc\n.size dlsym, . - dlsym\n");
// clang-format on

/* A program built with AddressSanitizer would refuse to start, because we are loaded before its runtime. */
RUNS_EARLY EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

/* The driver has answered `found`. Its address tells the variant; failing that, the rules of cudaTypedefs.h do. */
static void *swap_variant(const char *name, void *found, int version, cuuint64_t flags) {
    bool wants_twin = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    int by_rules = NO_HOOK;
    for (int hook = 0; hook < CUDA_HOOK_COUNT; hook++) {
        void *drivers = strcmp(name, hooks[hook].name) ? NULL : driver_function_if_loaded(hook);
        if (!drivers) continue;
        if (found == drivers || found == hooks[hook].function) return hooks[hook].function;
        if (hooks[hook].since <= version && (wants_twin || !strstr(entry_symbols[hook], "_ptsz"))) by_rules = hook;
    }
    if (by_rules == NO_HOOK) return found;
    if (version <= NEWEST_KNOWN_CUDA) return hooks[by_rules].function;
    say(LOG_WARNING, "%s of CUDA %d is newer than this library, and is not limited; upgrade Slicewise", name, version);
    return found;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    CUresult status = REAL(cuGetProcAddress)(name, function, version, flags);
    if (!status && name && function && *function) *function = swap_variant(name, *function, version, flags);
    return status;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *outcome) {
    CUresult status = REAL(cuGetProcAddress_v2)(name, function, version, flags, outcome);
    if (!status && name && function && *function) *function = swap_variant(name, *function, version, flags);
    return status;
}
