/* A CUDA program for the fake driver or a real one: `client ROUTE [twins] < commands`. Each command gets one line of
 * numbers back, the first of them CUDA's status. ROUTE is how it reaches the driver: direct, dlsym, default (dlsym with
 * RTLD_DEFAULT), proc11 or proc12 (the two cuGetProcAddress). `twins` uses the per-thread default stream. */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <dlfcn.h>
#include <nvml.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#pragma weak cuCtxCreate_v4
#pragma weak cuCtxSynchronize_v2
#pragma weak cuGraphAddNode
#pragma weak cuGraphAddNode_v2
#pragma weak cuGraphAddNode_v3

#define MIB (1 << 20)
#define IS(text, word) (!strcmp(text, word))
#define MUST(call)                   \
    do {                             \
        CUresult failure = (call);   \
        if (failure) return failure; \
    } while (0)

static const char *route;
static int twins;

static void *reach(void *direct, const char *symbol, const char *name, int version) {
    void *library = dlopen(*symbol == 'n' ? "libnvidia-ml.so.1" : "libcuda.so.1", RTLD_LAZY), *found = NULL;
    if (IS(route, "direct")) return direct;
    if (IS(route, "default")) return dlsym(RTLD_DEFAULT, symbol);
    if (IS(route, "dlsym") || *symbol == 'n') return dlsym(library, symbol);

    /* As the runtime does, ask the first lookup function for the second. */
    __typeof__(&cuGetProcAddress_v2) lookup = dlsym(library, "cuGetProcAddress_v2");
    cuuint64_t flags = twins ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0;
    lookup("cuGetProcAddress", &found, IS(route, "proc11") ? 11030 : 12000, 0, NULL);
    if (IS(route, "proc11")) ((__typeof__(&cuGetProcAddress))found)(name, &found, version, flags);
    else ((__typeof__(&cuGetProcAddress_v2))found)(name, &found, version, flags, NULL);
    return found;
}

#define AS(symbol, name, version)                                  \
    ({                                                             \
        static __typeof__(&symbol) _Atomic known;                  \
        known ?: (known = reach(symbol, #symbol, #name, version)); \
    })
#define F(name) AS(name, name, 12000)
#define F2(name) AS(name##_v2, name, 12000)
#define TWIN(name) (twins ? AS(name##_ptsz, name, 12000) : F(name))
#define DEFAULT_STREAM (twins ? CU_STREAM_PER_THREAD : NULL)

/* Counts down from its argument: the fake driver takes that many nanoseconds, and a real GPU a few times more. */
static const char SPIN[] = ".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry spin(.param .u64 count) {\n"
                           ".reg .u64 %n; .reg .u32 %t; .reg .pred %p;\nld.param.u64 %n, [count];\n"
                           "again: mov.u32 %t, %clock; setp.eq.u32 %p, %t, 0; @%p membar.cta; sub.s64 %n, %n, 16; "
                           "setp.gt.s64 %p, %n, 0; @%p bra again;\nret; }\n";

struct thing {
    char kind[16];
    CUdeviceptr pointer;
    void *handle;
    size_t bytes;
};

static struct thing things[4096];
static int thing_count;
static CUcontext contexts[8];
static CUdeviceptr mapped_from, mapped_to;
static __thread int device;
static long long said[8];
static int said_count;

static void say(long long number) { said[said_count++] = number; }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static CUresult use(int ordinal) { return cuCtxSetCurrent(contexts[device = ordinal]); }

static CUresult run_graph(CUgraph graph, int only_upload) {
    CUgraphExec executable;
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    MUST(only_upload ? TWIN(cuGraphUpload)(executable, NULL) : TWIN(cuGraphLaunch)(executable, NULL));
    return TWIN(cuStreamSynchronize)(NULL);
}

static CUresult allocate_in_graph(const char *kind, size_t bytes, CUmemPoolProps where) {
    CUgraph graph;
    CUgraphNode node, last;
    CUdeviceptr pointer;
    if (IS(kind, "captured")) {
        CUstream stream = CU_STREAM_PER_THREAD;
        MUST(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CUresult status =
            TWIN(cuMemAllocAsync)(&pointer, bytes, twins ? NULL : stream) ?: TWIN(cuMemFreeAsync)(pointer, stream);
        MUST(cuStreamEndCapture(stream, &graph) ?: status);
        return run_graph(graph, 0);
    }
    CUDA_MEM_ALLOC_NODE_PARAMS plain = {where, .bytesize = bytes};
    CUgraphNodeParams general = {CU_GRAPH_NODE_TYPE_MEM_ALLOC, .alloc = {where, .bytesize = bytes}};
    MUST(cuGraphCreate(&graph, 0));
    if (IS(kind, "graph-node")) MUST(AS(cuGraphAddNode, cuGraphAddNode, 12020)(&node, graph, NULL, 0, &general));
    else if (IS(kind, "graph-node2"))
        MUST(AS(cuGraphAddNode_v2, cuGraphAddNode, 12030)(&node, graph, NULL, NULL, 0, &general));
    else if (IS(kind, "graph-node3"))
        MUST(AS(cuGraphAddNode_v3, cuGraphAddNode, 13040)(&node, graph, NULL, NULL, 0, &general));
    else MUST(F(cuGraphAddMemAllocNode)(&node, graph, NULL, 0, &plain));
    MUST(cuGraphAddMemFreeNode(&last, graph, &node, 1, plain.dptr ?: general.alloc.dptr));
    return run_graph(graph, IS(kind, "graph-upload"));
}

/* Shapes come to exactly `bytes` when that is a whole number of MiB, and a multiple of 5 for a mipmap. */
static CUresult allocate(struct thing *thing, const char *kind, size_t bytes) {
    *thing = (struct thing){.bytes = bytes};
    snprintf(thing->kind, sizeof thing->kind, "%s", kind);
    CUdeviceptr *pointer = &thing->pointer;
    CUmemLocation here = {CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
    CUmemPoolProps where = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
    CUDA_ARRAY3D_DESCRIPTOR shape = {
        256, 256, bytes / MIB, CU_AD_FORMAT_FLOAT, 4, IS(kind, "sparse") ? CUDA_ARRAY3D_SPARSE : 0};
    size_t pitch;
    if (IS(kind, "plain")) return F2(cuMemAlloc)(pointer, bytes);
    if (IS(kind, "managed")) return F(cuMemAllocManaged)(pointer, bytes, CU_MEM_ATTACH_GLOBAL);
    if (IS(kind, "pitch")) return F2(cuMemAllocPitch)(pointer, &pitch, 65536 - 500, bytes / 65536, 4);
    if (IS(kind, "array"))
        return F2(cuArrayCreate)((CUarray *)&thing->handle,
                                 &(CUDA_ARRAY_DESCRIPTOR){16384, bytes / 262144, CU_AD_FORMAT_FLOAT, 4});
    if (IS(kind, "array3d") || IS(kind, "sparse")) return F2(cuArray3DCreate)((CUarray *)&thing->handle, &shape);
    if (IS(kind, "mipmap")) {
        shape.Depth = shape.Depth * 4 / 5, shape.Flags = CUDA_ARRAY3D_LAYERED;
        return F(cuMipmappedArrayCreate)((CUmipmappedArray *)&thing->handle, &shape, 2);
    }
    if (IS(kind, "handle") || IS(kind, "host-handle")) {
        CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
        if (IS(kind, "host-handle")) properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
        return F(cuMemCreate)(pointer, bytes, &properties, 0);
    }
    if (IS(kind, "async")) return TWIN(cuMemAllocAsync)(pointer, bytes, NULL);
    if (IS(kind, "default-pool")) {
        CUmemoryPool pool;
        return cuDeviceGetDefaultMemPool(&pool, device) ?: TWIN(cuMemAllocFromPoolAsync)(pointer, bytes, pool, NULL);
    }
    if (IS(kind, "pool")) {
        MUST(F(cuMemPoolCreate)((CUmemoryPool *)&thing->handle, &where));
        MUST(cuMemPoolSetAttribute(thing->handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){1ULL << 40}));
        CUresult status = TWIN(cuMemAllocFromPoolAsync)(pointer, bytes, thing->handle, NULL);
        if (status) F(cuMemPoolDestroy)(thing->handle);
        return status;
    }
    return allocate_in_graph(kind, bytes, where);
}

static CUresult release(struct thing *thing) {
    const char *kind = thing->kind;
    if (IS(kind, "mipmap")) return F(cuMipmappedArrayDestroy)(thing->handle);
    if (strstr(kind, "array") || IS(kind, "sparse")) return F(cuArrayDestroy)(thing->handle);
    if (strstr(kind, "handle")) return F(cuMemRelease)(thing->pointer);
    if (strstr(kind, "graph") || IS(kind, "captured")) return F(cuDeviceGraphMemTrim)(device);
    if (!IS(kind, "async") && !strstr(kind, "pool")) return F2(cuMemFree)(thing->pointer);
    MUST(TWIN(cuMemFreeAsync)(thing->pointer, NULL) ?: TWIN(cuStreamSynchronize)(NULL));
    return IS(kind, "pool") ? F(cuMemPoolDestroy)(thing->handle) : CUDA_SUCCESS;
}

struct job {
    CUfunction kernel;
    CUgraphExec graph;
    CUstream streams[2];
    long long ns;
};

static CUresult launch(const char *how, struct job *job, int turn) {
    void *arguments[] = {&job->ns};
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1};
    unsigned grid = IS(how, "wide") ? 100000 : 1;
    if (IS(how, "graph")) return TWIN(cuGraphLaunch)(job->graph, NULL);
    if (IS(how, "ex")) return TWIN(cuLaunchKernelEx)(&config, job->kernel, arguments, NULL);
    if (IS(how, "cooperative"))
        return TWIN(cuLaunchCooperativeKernel)(job->kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments);
    return TWIN(cuLaunchKernel)(job->kernel, grid, 1, 1, 1, 1, 1, 0, IS(how, "streams") ? job->streams[turn % 2] : NULL,
                                arguments, NULL);
}

static CUresult load(struct job *job, long long ns) {
    CUmodule module;
    job->ns = ns;
    MUST(cuStreamCreate(&job->streams[0], CU_STREAM_NON_BLOCKING)
             ?: cuStreamCreate(&job->streams[1], CU_STREAM_NON_BLOCKING));
    return cuModuleLoadData(&module, SPIN) ?: cuModuleGetFunction(&job->kernel, module, "spin");
}

/* Captures one launch on the first stream. If `busy`, the second stream gets real work in the meantime. */
static CUresult capture(struct job *job, int busy, size_t *nodes) {
    CUgraph graph;
    MUST(cuStreamBeginCapture_v2(job->streams[0], CU_STREAM_CAPTURE_MODE_GLOBAL));
    MUST(launch("streams", job, 0));
    for (int i = 0; i < busy; i++) MUST(launch("streams", job, 1));
    MUST(cuStreamEndCapture(job->streams[0], &graph));
    return cuGraphGetNodes(graph, NULL, nodes) ?: cuGraphInstantiateWithFlags(&job->graph, graph, 0);
}

/* Says how many microseconds' worth of kernels each open device finished in time. */
static CUresult work(const char *how, long long kernel_us, int batch, double length, int idle_us) {
    struct job jobs[8];
    long long done = 0;
    size_t nodes;
    int count = 0;
    for (; contexts[count]; count++)
        MUST(use(count) ?: load(&jobs[count], kernel_us * 1000) ?: capture(&jobs[count], 0, &nodes));
    for (double end = seconds() + length; seconds() < end; done += batch * kernel_us) {
        for (int turn = 0; turn < batch; turn++)
            for (int i = 0; i < count; i++) MUST(use(i) ?: launch(how, &jobs[i], turn));
        for (int i = 0; i < count; i++) MUST(use(i) ?: F(cuCtxSynchronize)());
        if (idle_us) nanosleep(&(struct timespec){.tv_nsec = idle_us * 1000L}, NULL);
    }
    return say(done), CUDA_SUCCESS;
}

/* Allocates, launches and frees at random. Fails on anything but success and "out of memory". */
static CUresult churn(unsigned seed, int rounds) {
    static const char *const kinds[] = {"plain", "managed", "pitch", "array3d", "handle", "async", "pool", "graph"};
    struct thing held[8] = {0};
    struct job job;
    CUdeviceptr address;
    MUST(use(0) ?: load(&job, 1000) ?: cuMemAddressReserve(&address, 1ULL << 32, 0, 0, 0));
    for (int round = 0; round < rounds + 8; round++) {
        struct thing *thing = &held[round < rounds ? rand_r(&seed) % 8 : round - rounds];
        if (thing->bytes) MUST(release(thing));
        thing->bytes = 0;
        if (round >= rounds) continue;
        CUresult status = allocate(thing, kinds[rand_r(&seed) % 8], (1 + rand_r(&seed) % 100) * 2LL * MIB);
        if (status) thing->bytes = 0;
        if (!status && IS(thing->kind, "handle"))
            MUST(F(cuMemMap)(address, thing->bytes, 0, thing->pointer, 0) ?: F(cuMemUnmap)(address, thing->bytes));
        MUST(status == CUDA_ERROR_OUT_OF_MEMORY ? launch("kernel", &job, 0) : status);
    }
    return F(cuDeviceGraphMemTrim)(0) ?: F(cuCtxSynchronize)();
}

struct churner {
    pthread_t thread;
    unsigned seed;
    int rounds;
    CUresult status;
};
static void *churn_in_thread(void *argument) {
    struct churner *us = argument;
    return us->status = churn(us->seed, us->rounds), NULL;
}

static void *release_in_thread(void *thing) { return release(thing), NULL; }

/* Two processes keep asking for `bytes`. Says how often both held them. */
static CUresult race(size_t bytes, int rounds) {
    _Atomic int *holders = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                *clashes = holders + 1;
    pid_t child = fork();
    CUdeviceptr pointer;
    MUST(cuInit(0) ?: F(cuDevicePrimaryCtxRetain)(&contexts[0], 0) ?: use(0));
    for (int round = 0; round < rounds; round++) {
        if (F2(cuMemAlloc)(&pointer, bytes)) continue;
        *clashes += ++*holders > 1;
        sched_yield();
        --*holders;
        MUST(F2(cuMemFree)(pointer));
    }
    if (!child) _exit(0);
    return waitpid(child, NULL, 0), say(*clashes), CUDA_SUCCESS;
}

/* Says the picoseconds of one launch, or of one allocation and its free: the best of many tries. */
static CUresult measure(const char *what, long long repeats) {
    struct job job;
    MUST(load(&job, 0));
    __auto_type launch_kernel = F(cuLaunchKernel);
    __auto_type allocate_memory = F2(cuMemAlloc);
    __auto_type free_memory = F2(cuMemFree);
    void *arguments[] = {&job.ns};
    double best = 1e9;
    for (int try = 0, launches = IS(what, "launch"); try < 50; try++) {
        double start = seconds();
        CUdeviceptr pointer;
        if (launches)
            for (long long i = 0; i < repeats; i++)
                MUST(launch_kernel(job.kernel, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
        else
            for (long long i = 0; i < repeats; i++) MUST(allocate_memory(&pointer, MIB) ?: free_memory(pointer));
        double length = seconds() - start;
        best = length < best ? length : best;
        MUST(cuCtxSynchronize());
    }
    return say(best * 1e12 / repeats), CUDA_SUCCESS;
}

static int ask_nvml(int index, int version) {
    nvmlDevice_t card;
    nvmlMemory_t old;
    nvmlMemory_v2_t new = {nvmlMemory_v2};
    int status = nvmlInit_v2() ?: nvmlDeviceGetHandleByIndex_v2(index, &card);
    if (!status && version == 1 && !(status = F(nvmlDeviceGetMemoryInfo)(card, &old)))
        say(old.free), say(old.total), say(old.used);
    if (!status && version == 2 && !(status = F(nvmlDeviceGetMemoryInfo_v2)(card, &new)))
        say(new.free), say(new.total), say(new.used), say(new.reserved);
    return status;
}

static int obey(const char *command, const char *word, long long *n) {
    struct thing *thing = &things[(unsigned long long)n[0] % 4096], *fresh = &things[thing_count];
    size_t free, total;
    int version;
    struct job job;
    if (IS(command, "init")) return device = n[0], cuInit(0);
    if (IS(command, "open")) return cuInit(0) ?: F(cuDevicePrimaryCtxRetain)(&contexts[n[0]], n[0]) ?: use(n[0]);
    if (IS(command, "version")) return cuDriverGetVersion(&version) ?: (say(version), 0);
    if (IS(command, "use")) return use(n[0]);
    if (IS(command, "close"))
        return IS(word, "old") ? AS(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000)(n[0])
                               : F2(cuDevicePrimaryCtxRelease)(n[0]);
    if (IS(command, "reset"))
        return IS(word, "old") ? AS(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000)(n[0])
                               : F2(cuDevicePrimaryCtxReset)(n[0]);
    if (IS(command, "context")) {
        CUcontext *context = (CUcontext *)&fresh->handle;
        say(thing_count++);
        if (n[0] == 2) return AS(cuCtxCreate_v2, cuCtxCreate, 3020)(context, 0, device);
        if (n[0] == 3) return AS(cuCtxCreate_v3, cuCtxCreate, 11040)(context, NULL, 0, 0, device);
        return AS(cuCtxCreate_v4, cuCtxCreate, 12050)(context, &(CUctxCreateParams){0}, 0, device);
    }
    if (IS(command, "destroy-context")) return F2(cuCtxDestroy)(thing->handle);
    if (IS(command, "info")) return F2(cuMemGetInfo)(&free, &total) ?: (say(free), say(total), 0);
    if (IS(command, "total")) return F2(cuDeviceTotalMem)(&total, n[0]) ?: (say(total), 0);
    if (IS(command, "nvml")) return ask_nvml(n[0], n[1]);
    if (IS(command, "alloc")) return say(thing_count++), allocate(fresh, word, n[0]);
    if (IS(command, "fill"))
        return say(thing_count++), F2(cuMemGetInfo)(&free, &total) ?: allocate(fresh, "plain", free);
    if (IS(command, "free")) return release(thing);
    if (IS(command, "race")) return race(n[0], n[1]);
    if (IS(command, "replace")) { /* Allocates while another thread is still in its free. */
        pthread_t thread;
        pthread_create(&thread, NULL, release_in_thread, thing);
        usleep(30000);
        CUresult status = allocate(&things[thing_count++], "plain", n[1]);
        return pthread_join(thread, NULL), status;
    }
    if (IS(command, "free-plain")) return F2(cuMemFree)(thing->pointer);
    if (IS(command, "free-async")) return TWIN(cuMemFreeAsync)(thing->pointer, NULL);
    if (IS(command, "unseen")) { /* Through libc's own dlsym, past the limiter. */
        __typeof__(&dlsym) look_up = dlsym(dlopen("libc.so.6", RTLD_LAZY), "dlsym");
        __typeof__(&cuMemAlloc_v2) allocate_memory = look_up(dlopen("libcuda.so.1", RTLD_LAZY), "cuMemAlloc_v2");
        return say(thing_count++), allocate_memory(&fresh->pointer, n[0]);
    }
    if (IS(command, "trim")) return F(cuMemPoolTrimTo)(thing->handle, 0);
    if (IS(command, "destroy-pool")) return F(cuMemPoolDestroy)(thing->handle);
    if (IS(command, "sync")) {
        CUevent event;
        if (IS(word, "event"))
            return cuEventCreate(&event, 0) ?: cuEventRecord(event, DEFAULT_STREAM) ?: F(cuEventSynchronize)(event);
        if (IS(word, "context2")) return AS(cuCtxSynchronize_v2, cuCtxSynchronize, 13000)(NULL);
        return IS(word, "context") ? F(cuCtxSynchronize)() : TWIN(cuStreamSynchronize)(NULL);
    }
    if (IS(command, "map")) {
        if (!mapped_from) {
            MUST(cuMemAddressReserve(&mapped_from, 1ULL << 36, 0, 0, 0));
            mapped_to = mapped_from;
        }
        return F(cuMemMap)((mapped_to += thing->bytes) - thing->bytes, thing->bytes, 0, thing->pointer, 0);
    }
    if (IS(command, "retain")) return F(cuMemRetainAllocationHandle)(&thing->pointer, (void *)mapped_from);
    if (IS(command, "unmap"))
        return total = mapped_to - mapped_from, mapped_to = mapped_from, F(cuMemUnmap)(mapped_from, total);
    if (IS(command, "launch")) return load(&job, n[0] * 1000) ?: launch("kernel", &job, 0);
    if (IS(command, "capture")) return load(&job, 1000) ?: capture(&job, n[0], &total) ?: (say(total), 0);
    if (IS(command, "work")) return work(word, n[0], n[1], n[2] / 1000.0, n[3]);
    if (IS(command, "measure")) return measure(word, n[0]);
    if (IS(command, "churn")) {
        struct churner churners[16];
        CUresult status = CUDA_SUCCESS;
        for (int i = 0; i < n[0]; i++) {
            churners[i] = (struct churner){.seed = n[2] + i, .rounds = n[1]};
            pthread_create(&churners[i].thread, NULL, churn_in_thread, &churners[i]);
        }
        for (int i = 0; i < n[0]; i++) pthread_join(churners[i].thread, NULL), status = status ?: churners[i].status;
        return status;
    }
    if (IS(command, "close-files")) {
        for (int file = 3; file < 64; file++) close(file);
        return 0;
    }
    /* The child takes the commands until `exit`. */
    if (IS(command, "fork")) return (n[0] = fork()) ? waitpid(n[0], NULL, 0) < 0 : (say(getpid()), 0);
    if (IS(command, "leave")) return ((void (*)(void))dlsym(RTLD_DEFAULT, "virtual_leave"))(), 0;
    if (IS(command, "exit")) _exit(0);
    fprintf(stderr, "unknown command %s\n", command);
    exit(2);
}

int main(int count, char **arguments) {
    route = count > 1 ? arguments[1] : "direct";
    twins = count > 2;
    setvbuf(stdin, NULL, _IONBF, 0);
    for (char line[256]; fgets(line, sizeof line, stdin); said_count = 0) {
        char *rest = line, *command = strsep(&rest, " \n"), *word = "";
        long long numbers[4] = {0};
        int number_count = 0;
        for (char *item; (item = strsep(&rest, " \n")) && *item && number_count < 4;)
            if (*item > '9') word = item;
            else numbers[number_count++] = strtoull(item, NULL, 10);
        printf("%d", obey(command, word, numbers));
        for (int i = 0; i < said_count; i++) printf(" %lld", said[i]);
        printf("\n");
        fflush(stdout);
    }
    return 0;
}
