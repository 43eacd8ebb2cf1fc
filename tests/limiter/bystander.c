/* A program that uses no GPU, and the libraries that it loads. It prints where each of its lookups ends up. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

typedef void *lookup(void *, const char *);

#ifdef LIBRARY
void greet(void) {}
void cudnnCreate(void) {}
#ifdef LOOKS_LIKE_CUDA
void cuMemAlloc_v2(void) {}
#endif

/* Not a tail call, so that this library is the one that asks. */
void *LIBRARY(void *handle, const char *name) {
    void *volatile found = dlsym(handle, name);
    return found;
}
#else
lookup in_first, in_second;

static void *in_program(void *handle, const char *name) {
    void *volatile found = dlsym(handle, name);
    return found;
}

static void show(const char *who, lookup *ask, const char *where, void *handle, const char *name) {
    Dl_info owner;
    void *found = ask(handle, name);
    const char *complaint = dlerror();
    printf("%s asks %s for %s: %s%s\n", who, where, name,
           found && dladdr(found, &owner) ? strrchr(owner.dli_fname, '/') + 1 : "nothing", complaint ? ", error" : "");
}

int main(int count, char **arguments) {
    printf("error at the start: %s\n", dlerror() ? "yes" : "no");
    void *private = dlopen(arguments[1], RTLD_LAZY | RTLD_LOCAL);
    struct {
        const char *name;
        lookup *ask;
    } askers[] = {
        {"program", in_program}, {"first", in_first}, {"second", in_second}, {"private", dlsym(private, "in_private")}};
    struct {
        const char *name;
        void *handle;
    } places[] = {{"default", RTLD_DEFAULT},           {"next", RTLD_NEXT},  {"next again", RTLD_NEXT},
                  {"global", dlopen(NULL, RTLD_LAZY)}, {"private", private}, {"libm", dlopen("libm.so.6", RTLD_LAZY)}};
    const char *names[] = {"greet",
                           "cudnnCreate",
                           "in_private",
                           "cuMemAlloc_v2",
                           "cuMemAlloc_v",
                           "cuLaunchKernel",
                           "nvmlDeviceGetMemoryInfo",
                           ""};
    for (int asker = 0; asker < 4; asker++)
        for (int place = 0; place < 6; place++)
            for (int name = 0; name < 8; name++)
                show(askers[asker].name, askers[asker].ask, places[place].name, places[place].handle, names[name]);
    return 0;
}
#endif
