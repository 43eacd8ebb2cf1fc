/* A libcuda.so.1 with no GPU behind it, built against NVIDIA's headers. It reads the fake NVML's `cards`.
 *
 * A kernel takes as many nanoseconds as its first argument says. Handles and addresses are reused at once.
 *   $FAKE_CONTEXT_MIB  what a context costs; 0 if unset
 *   $FAKE_SLOW_FREE    cuMemFree takes 100 ms to return, once the address is free again
 *   $FAKE_NO_IDS       contexts have no ids, as before CUDA 12
 *   $FAKE_THUNKS       cuGetProcAddress gives other addresses than dlsym does
 */
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <string.h>
#include <time.h>

#include "model.h"

#define MIB (1 << 20)
#define POOL_STEP (32 * MIB)
#define OBJECTS 65536
#define OK CUDA_SUCCESS
#define INVALID CUDA_ERROR_INVALID_VALUE

enum type { FREE, MEMORY, ARRAY, HANDLE, MAPPING, POOL, CONTEXT, STREAM, EVENT, GRAPH };

struct object {
    enum type type;
    int card, references, nodes, is_destroyed, is_broken;
    int64_t bytes, used, freed_unseen, keep; /* all but the first: of a pool */
    int64_t served, time;                    /* where a stream's work ends, when an event fires, a graph's length */
    uint64_t address, id;
    struct object *owner, *capture, *next_free; /* owner: a context, a pool, or a mapping's handle */
};

static struct device {
    int card;
    char uuid[96];
    int64_t bytes, graph_bytes;
    struct user *user;
    struct object *primary, *pool, legacy;
    int retains;
} devices[CARDS];

static struct object objects[OBJECTS], *spare;
static int device_count, object_count, global_captures, captures_broken;
static int frees_slowly, has_no_ids;
static uint64_t last_id;
static struct model *model;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct object *current, *pushed, own_streams[CARDS];
static __thread CUstreamCaptureMode capture_mode;

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&lock); }
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define IN_CONTEXT \
    LOCKED;        \
    if (!current || current->type != CONTEXT) return CUDA_ERROR_INVALID_CONTEXT
#define ON_DEVICE(device) \
    LOCKED;               \
    if (device < 0 || device >= device_count) return CUDA_ERROR_INVALID_DEVICE
#define EACH(each, wanted)                                                     \
    for (struct object *each = objects; each < objects + object_count; each++) \
        if (each->type == wanted)
#define FIND(name, handle, wanted)                              \
    struct object *name = (struct object *)(uintptr_t)(handle); \
    if (name < objects || name >= objects + object_count || name->type != wanted) return INVALID
#define ALIAS(name, target) extern __typeof__(name) name __attribute__((alias(#target)))

static struct object *make(enum type type, int card, struct object *owner) {
    struct object *object = spare ?: &objects[object_count++];
    if (spare) spare = spare->next_free;
    *object = (struct object){type, card, .references = 1, .owner = owner, .id = ++last_id};
    return object;
}

static struct gpu *gpu_of(int device) { return &model->cards[devices[device].card]; }

static struct user *user_of(int device) {
    struct gpu *gpu = gpu_of(device);
    if (!devices[device].user) {
        devices[device].user = &gpu->users[gpu->user_count++ % USERS];
        devices[device].user->pid = getpid();
    }
    return devices[device].user;
}

static int64_t used_of(int device, int check_pulses) {
    int64_t used = 0;
    for (struct user *user = gpu_of(device)->users; user < gpu_of(device)->users + gpu_of(device)->user_count; user++)
        used += !check_pulses || is_alive(user) ? user->bytes : 0;
    return used;
}

static int take(int device, uint64_t bytes) {
    int64_t room = devices[device].bytes - bytes;
    if (bytes > (uint64_t)devices[device].bytes || (used_of(device, 0) > room && used_of(device, 1) > room)) return 0;
    user_of(device)->bytes += bytes;
    return 1;
}

static void discard(struct object *object) {
    if (object->card >= 0 && object->bytes) user_of(object->card)->bytes -= object->bytes;
    *object = (struct object){.next_free = spare};
    spare = object;
}

static CUresult allocate(void *out, enum type type, int device, struct object *owner, uint64_t bytes) {
    if (!out) return INVALID;
    if (device >= 0 && !take(device, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    struct object *object = make(type, device, owner);
    object->bytes = bytes;
    memcpy(out, &object, sizeof object);
    return OK;
}

/* What NVIDIA calls potentially unsafe. */
static void disturb_captures(void) {
    if (global_captures && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) captures_broken = 1;
}

/* Devices */

static void forget_everything(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    memset(devices, 0, sizeof devices);
    device_count = object_count = 0;
    spare = current = NULL;
}

CUresult cuInit(unsigned flags) {
    LOCKED;
    if (device_count) return OK;
    frees_slowly = !!getenv("FAKE_SLOW_FREE"), has_no_ids = !!getenv("FAKE_NO_IDS");
    FILE *file = open_file("cards", "r");
    if (!file || (!model && (pthread_atfork(NULL, NULL, forget_everything) || !(model = map_model(1)))))
        return CUDA_ERROR_NO_DEVICE;
    struct device all[CARDS] = {0};
    int count = 0;
    for (long long mib; count < CARDS && fscanf(file, "%95s %lld %*[^\n]", all[count].uuid, &mib) == 2; count++)
        all[count].card = count, all[count].bytes = mib * MIB;
    fclose(file);
    char *visible = strdup(getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2,3"), *rest = visible;
    for (char *item; (item = strsep(&rest, ","));)
        for (int i = 0; i < count; i++)
            if (*item == 'G' ? !strncmp(item, all[i].uuid, strlen(item)) : atoi(item) == i)
                devices[device_count++] = all[i];
    free(visible);
    return device_count ? OK : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, OK; }
CUresult cuDeviceGetCount(int *count) {
    LOCKED;
    return *count = device_count, OK;
}
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ON_DEVICE(ordinal);
    return *device = ordinal, OK;
}
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    ON_DEVICE(device);
    return *bytes = devices[device].bytes, OK;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    ON_DEVICE(device);
    const char *text = devices[device].uuid + 3;
    for (int i = 0; i < 16; i++, text += 2) sscanf(text += *text == '-', "%2hhx", (unsigned char *)&uuid->bytes[i]);
    return OK;
}
ALIAS(cuDeviceGetUuid, cuDeviceGetUuid_v2);

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    IN_CONTEXT;
    *total = devices[current->card].bytes;
    *free = *total - used_of(current->card, 1);
    return OK;
}

/* Contexts */

static CUresult open_context(void *out, int device) {
    return allocate(out, CONTEXT, device, NULL, (uint64_t)atoi(getenv("FAKE_CONTEXT_MIB") ?: "0") * MIB);
}

static void close_context(struct object *context) {
    for (struct object *each = objects; each < objects + object_count; each++)
        if (each->type && each->owner == context) discard(each);
    discard(context);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ON_DEVICE(device);
    CUresult status = devices[device].primary ? OK : open_context(&devices[device].primary, device);
    devices[device].retains += !status;
    *context = (CUcontext)devices[device].primary;
    return status;
}

static CUresult let_go(int device, int retains) {
    ON_DEVICE(device);
    if (devices[device].retains < retains) return CUDA_ERROR_INVALID_CONTEXT;
    if ((!retains || !--devices[device].retains) && devices[device].primary) {
        close_context(devices[device].primary);
        devices[device].primary = NULL;
    }
    return OK;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return let_go(device, 1); }
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) { return let_go(device, 1); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return let_go(device, 0); }
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return let_go(device, 0); }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ON_DEVICE(device);
    return *active = !!devices[device].primary, OK;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    ON_DEVICE(device);
    CUresult status = open_context(context, device);
    if (!status) pushed = current, current = (struct object *)*context;
    return status;
}
CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}
CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *details, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    LOCKED;
    FIND(context, handle, CONTEXT);
    if (current == context) current = pushed;
    return close_context(context), OK;
}
CUresult cuCtxDestroy(CUcontext handle) { return cuCtxDestroy_v2(handle); }

CUresult cuCtxSetCurrent(CUcontext context) { return current = (struct object *)context, OK; }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return pushed = current, cuCtxSetCurrent(context); }
CUresult cuCtxPopCurrent_v2(CUcontext *context) { return *context = (CUcontext)current, current = pushed, OK; }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)current, OK; }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    if (has_no_ids) return CUDA_ERROR_NOT_SUPPORTED;
    return *id = ((struct object *)context)->id, OK;
}
CUresult cuCtxGetDevice(CUdevice *device) {
    return current && current->type == CONTEXT ? *device = current->card, OK : CUDA_ERROR_INVALID_CONTEXT;
}

/* Plain memory and arrays */

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    IN_CONTEXT;
    return bytes ? allocate(pointer, MEMORY, current->card, current, bytes) : INVALID;
}
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
    IN_CONTEXT;
    return allocate(pointer, MEMORY, -1, current, bytes);
}
CUresult cuMemAlloc(CUdeviceptr_v1 *pointer, unsigned bytes) { return CUDA_ERROR_INVALID_CONTEXT; }

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element) {
    *pitch = (width + 511) / 512 * 512;
    return cuMemAlloc_v2(pointer, *pitch * height);
}

static void shrink(struct object *pool, int64_t keep) {
    int64_t needed = (pool->used + pool->freed_unseen + POOL_STEP - 1) / POOL_STEP * POOL_STEP;
    int64_t bytes = needed > keep ? needed : keep < pool->bytes ? keep : pool->bytes;
    if (bytes < pool->bytes && pool->card >= 0) {
        user_of(pool->card)->bytes -= pool->bytes - bytes;
        pool->bytes = bytes;
    }
    if (pool->is_destroyed && !pool->used) discard(pool);
}

static CUresult release(CUdeviceptr pointer, int is_ordered) {
    FIND(memory, pointer, MEMORY);
    struct object *pool = memory->owner;
    if (pool->type == POOL) {
        pool->used -= memory->used;
        pool->freed_unseen += is_ordered ? memory->used : 0;
        if (pool->is_destroyed) shrink(pool, 0);
    }
    return discard(memory), OK;
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
    pthread_mutex_lock(&lock);
    CUresult status = pointer ? release(pointer, 0) : OK;
    pthread_mutex_unlock(&lock);
    if (frees_slowly) usleep(100000);
    return status;
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    IN_CONTEXT;
    uint64_t bytes = shape->Width * (shape->Height ?: 1) * (shape->Depth ?: 1) * shape->NumChannels *
                     (shape->Format == CU_AD_FORMAT_FLOAT ? 4 : 1);
    return allocate(array, ARRAY, current->card, current, shape->Flags & CUDA_ARRAY3D_SPARSE ? 0 : bytes);
}
CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    return cuArray3DCreate_v2(
        array, &(CUDA_ARRAY3D_DESCRIPTOR){flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0});
}
CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    return cuArray3DCreate_v2((CUarray *)array, shape);
}
CUresult cuArrayDestroy(CUarray handle) {
    LOCKED;
    FIND(array, handle, ARRAY);
    return discard(array), OK;
}
CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) { return cuArrayDestroy((CUarray)handle); }

/* Virtual memory */

static int device_at(const CUmemLocation *location) {
    return location->type == CU_MEM_LOCATION_TYPE_DEVICE ? location->id : -1;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
        LOCKED;
        return allocate(handle, HANDLE, -1, NULL, bytes);
    }
    ON_DEVICE(properties->location.id);
    return allocate(handle, HANDLE, properties->location.id, NULL, bytes);
}

static void drop_reference(struct object *handle) {
    if (!--handle->references) discard(handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle value) {
    LOCKED;
    FIND(handle, value, HANDLE);
    return drop_reference(handle), OK;
}
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    LOCKED;
    return *address = ++last_id << 40, OK;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle value,
                  unsigned long long flags) {
    LOCKED;
    FIND(handle, value, HANDLE);
    handle->references++;
    return make(MAPPING, -1, handle)->address = address, OK;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    LOCKED;
    EACH(mapping, MAPPING)
        if (mapping->address - address < bytes) drop_reference(mapping->owner), discard(mapping);
    return OK;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    LOCKED;
    EACH(mapping, MAPPING)
        if (mapping->address == (uintptr_t)address)
            return mapping->owner->references++, *handle = (uintptr_t)mapping->owner, OK;
    return INVALID;
}

/* Streams and time */

static struct object *stream_of(CUstream handle) {
    if (handle == CU_STREAM_PER_THREAD)
        return own_streams[current->card].card = current->card, &own_streams[current->card];
    if (handle && handle != CU_STREAM_LEGACY) return (struct object *)handle;
    return devices[current->card].legacy.card = current->card, &devices[current->card].legacy;
}

#define OWN(stream) ((stream) ?: CU_STREAM_PER_THREAD)

static struct user *enter_model(int device) {
    struct timespec now;
    lock_model(model);
    clock_gettime(CLOCK_MONOTONIC, &now);
    run_until(gpu_of(device), now.tv_sec * 1000000000LL + now.tv_nsec);
    return user_of(device);
}

static CUresult enqueue(CUstream handle, int64_t length) {
    if (!length && !global_captures) return OK; /* The benchmark's launch, as cheap as can be. */
    IN_CONTEXT;
    struct object *stream = stream_of(handle);
    if (stream->capture) return stream->capture->served += length, stream->capture->nodes++, OK;
    struct user *user = enter_model(stream->card);
    if (user->served == user->queued_until) mark_the_busy(gpu_of(stream->card)), mark(gpu_of(stream->card), user);
    stream->served = (stream->served > user->served ? stream->served : user->served) + length;
    if (stream->served > user->queued_until) user->queued_until = stream->served;
    return pthread_mutex_unlock(&model->lock), OK;
}

/* Until the device has served this much, or everything if it is negative. Then pools give back what was freed. */
static CUresult wait_for(int device, int64_t served) {
    for (int64_t left;;
         nanosleep(&(struct timespec){left / 1000000000, left > 20000 ? left % 1000000000 : 20000}, NULL)) {
        LOCKED;
        struct user *user = enter_model(device);
        if (served < 0) served = user->queued_until;
        left = served - user->served;
        pthread_mutex_unlock(&model->lock);
        if (left > 0) continue;
        disturb_captures();
        EACH(pool, POOL) pool->freed_unseen = 0, shrink(pool, pool->keep);
        return OK;
    }
}

static CUresult stream_end(CUstream handle, int *device, int64_t *served) {
    IN_CONTEXT;
    struct object *stream = stream_of(handle);
    if (stream->capture) return stream->capture->is_broken = 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return *device = stream->card, *served = stream->served, OK;
}

CUresult cuStreamSynchronize(CUstream handle) {
    int device;
    int64_t served;
    return stream_end(handle, &device, &served) ?: wait_for(device, served);
}
CUresult cuStreamSynchronize_ptsz(CUstream handle) { return cuStreamSynchronize(OWN(handle)); }
CUresult cuCtxSynchronize(void) { return current ? wait_for(current->card, -1) : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxSynchronize_v2(CUcontext context) {
    return context ? wait_for(((struct object *)context)->card, -1) : cuCtxSynchronize();
}
CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    IN_CONTEXT;
    return allocate(stream, STREAM, current->card, current, 0);
}
CUresult cuStreamGetCtx(CUstream handle, CUcontext *context) {
    IN_CONTEXT;
    return *context = (CUcontext)(stream_of(handle)->owner ?: current), OK;
}
CUresult cuEventCreate(CUevent *event, unsigned flags) {
    IN_CONTEXT;
    return allocate(event, EVENT, current->card, current, 0);
}

CUresult cuEventRecord(CUevent handle, CUstream on) {
    IN_CONTEXT;
    struct object *event = (struct object *)handle, *stream = stream_of(on);
    if (event->type != EVENT) abort(); /* The real driver may crash on an event of a dead context. */
    if (stream->capture) return stream->capture->is_broken = 1, OK;
    event->time = enter_model(stream->card)->served >= stream->served ? gpu_of(stream->card)->now : 0;
    event->served = stream->served;
    return pthread_mutex_unlock(&model->lock), OK;
}

static CUresult query(CUevent handle) {
    struct object *event = (struct object *)handle;
    if (event->type != EVENT) abort();
    disturb_captures();
    struct user *user = enter_model(event->card);
    if (!event->time && user->served >= event->served) event->time = time_of(gpu_of(event->card), user, event->served);
    pthread_mutex_unlock(&model->lock);
    return event->time ? OK : CUDA_ERROR_NOT_READY;
}

CUresult cuEventQuery(CUevent event) {
    LOCKED;
    return query(event);
}
CUresult cuEventSynchronize(CUevent event) {
    return wait_for(((struct object *)event)->card, ((struct object *)event)->served);
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    LOCKED;
    return query(start) ?: query(end) ?: (*ms = (((struct object *)end)->time - ((struct object *)start)->time) / 1e6, OK);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return *module = NULL, OK; }
CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) { return *kernel = NULL, OK; }

#define SHAPE                                                                                                         \
    CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
        CUstream stream, void **arguments
#define LENGTH *(int64_t *)arguments[0]
CUresult cuLaunchKernel(SHAPE, void **extra) { return enqueue(stream, LENGTH); }
CUresult cuLaunchKernel_ptsz(SHAPE, void **extra) { return enqueue(OWN(stream), LENGTH); }
CUresult cuLaunchCooperativeKernel(SHAPE) { return enqueue(stream, LENGTH); }
CUresult cuLaunchCooperativeKernel_ptsz(SHAPE) { return enqueue(OWN(stream), LENGTH); }
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra) {
    return enqueue(config->hStream, LENGTH);
}
CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra) {
    return enqueue(OWN(config->hStream), LENGTH);
}

/* Graphs. A graph is its own executable. */

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode old = capture_mode;
    return capture_mode = *mode, *mode = old, OK;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    IN_CONTEXT;
    return *status = !!stream_of(stream)->capture, OK;
}
CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    IN_CONTEXT;
    return global_captures++, stream_of(stream)->capture = make(GRAPH, current->card, NULL), OK;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *out) {
    IN_CONTEXT;
    struct object *graph = stream_of(handle)->capture;
    stream_of(handle)->capture = NULL;
    graph->is_broken |= captures_broken;
    if (!--global_captures) captures_broken = 0;
    return *out = (CUgraph)graph, graph->is_broken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : OK;
}

static CUresult add_allocation(CUgraph handle, int device, size_t bytes) {
    FIND(graph, handle, GRAPH);
    return graph->card = device, graph->used += bytes, graph->nodes++, OK;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
    IN_CONTEXT;
    return allocate(graph, GRAPH, current->card, NULL, 0);
}
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return *count = ((struct object *)graph)->nodes, OK;
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return *executable = (CUgraphExec)graph, OK;
}
CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *details) {
    LOCKED;
    return add_allocation(graph, device_at(&details->poolProps.location), details->bytesize);
}
CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                        CUgraphNodeParams *details) {
    LOCKED;
    return add_allocation(graph, device_at(&details->alloc.poolProps.location), details->alloc.bytesize);
}
CUresult cuGraphAddNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t count, CUgraphNodeParams *details) {
    return cuGraphAddNode(node, graph, after, count, details);
}
CUresult cuGraphAddNode_v3(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, const CUgraphEdgeData *edges,
                           size_t count, CUgraphNodeParams *details) {
    return cuGraphAddNode(node, graph, after, count, details);
}
CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                               CUdeviceptr pointer) {
    return OK;
}

/* Graphs free what they allocate, so they share one reserve. */
CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
    LOCKED;
    FIND(graph, handle, GRAPH);
    int64_t growth = graph->used - devices[graph->card].graph_bytes;
    if (growth > 0 && !take(graph->card, growth)) return CUDA_ERROR_OUT_OF_MEMORY;
    return devices[graph->card].graph_bytes += growth > 0 ? growth : 0, OK;
}
CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) { return cuGraphUpload(graph, OWN(stream)); }
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    return cuGraphUpload(graph, stream) ?: enqueue(stream, ((struct object *)graph)->served);
}
CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) { return cuGraphLaunch(graph, OWN(stream)); }
CUresult cuDeviceGraphMemTrim(CUdevice device) {
    ON_DEVICE(device);
    user_of(device)->bytes -= devices[device].graph_bytes;
    devices[device].graph_bytes = 0;
    return OK;
}
CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void *value) {
    ON_DEVICE(device);
    return *(cuuint64_t *)value = devices[device].graph_bytes, OK;
}

/* Pools */

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    LOCKED;
    return allocate(pool, POOL, device_at(&properties->location), NULL, 0);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    ON_DEVICE(device);
    return *pool = (CUmemoryPool)(devices[device].pool = devices[device].pool ?: make(POOL, device, NULL)), OK;
}
ALIAS(cuDeviceGetMemPool, cuDeviceGetDefaultMemPool);

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void *value) {
    LOCKED;
    FIND(pool, handle, POOL);
    return pool->keep = *(cuuint64_t *)value, OK;
}
CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    LOCKED;
    FIND(pool, handle, POOL);
    return disturb_captures(), shrink(pool, keep), OK;
}
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    LOCKED;
    FIND(pool, handle, POOL);
    return pool->is_destroyed = 1, shrink(pool, 0), OK;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void *value) {
    LOCKED;
    struct object *pool = (struct object *)handle;
    if (pool->type != POOL || pool->is_destroyed) abort();
    disturb_captures();
    if (which != CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT && which != CU_MEMPOOL_ATTR_USED_MEM_CURRENT) return INVALID;
    return *(cuuint64_t *)value = which == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->used : pool->bytes, OK;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool handle, CUstream stream) {
    IN_CONTEXT;
    FIND(pool, handle, POOL);
    if (stream_of(stream)->capture)
        return *pointer = 1, add_allocation((CUgraph)stream_of(stream)->capture, pool->card, bytes);
    if (bytes > 1ULL << 50) return CUDA_ERROR_OUT_OF_MEMORY;
    int64_t growth = (pool->used + (int64_t)bytes + POOL_STEP - 1) / POOL_STEP * POOL_STEP - pool->bytes;
    if (growth > 0 && pool->card >= 0 && !take(pool->card, growth)) return CUDA_ERROR_OUT_OF_MEMORY;
    pool->bytes += growth > 0 ? growth : 0;
    pool->used += bytes;
    pool->freed_unseen = pool->freed_unseen > (int64_t)bytes ? pool->freed_unseen - (int64_t)bytes : 0;
    struct object *memory = make(MEMORY, pool->card, pool);
    return memory->used = bytes, *pointer = (uintptr_t)memory, OK;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    CUmemoryPool pool;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    return cuDeviceGetMemPool(&pool, (uintptr_t)stream > 2 ? stream_of(stream)->card : current->card)
               ?: cuMemAllocFromPoolAsync(pointer, bytes, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    IN_CONTEXT;
    return stream_of(stream)->capture ? OK : release(pointer, 1);
}
CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    return cuMemAllocAsync(pointer, bytes, OWN(stream));
}
CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(pointer, bytes, pool, OWN(stream));
}
CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream) { return cuMemFreeAsync(pointer, OWN(stream)); }

/* Lookup. variants.h is made from NVIDIA's cudaTypedefs.h, for the functions above. */

#if defined(__x86_64__)
#define JUMP "jmp "
#else
#define JUMP "b "
#endif
#define VARIANT(symbol, name, since, is_twin)                       \
    __asm__(".text\n.p2align 2\nthunk_" #symbol ": " JUMP #symbol); \
    __attribute__((visibility("hidden"))) extern char thunk_##symbol[];
#include "variants.h"
#undef VARIANT

static const struct variant {
    void *function, *thunk;
    const char *name;
    int since, is_twin;
} variants[] = {
#define VARIANT(symbol, name, since, is_twin) {symbol, thunk_##symbol, #name, since, is_twin},
#include "variants.h"
};

static CUresult not_supported(void) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *outcome) {
    int is_known = 0, wants_twin = !!(flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    const struct variant *best = NULL;
    for (const struct variant *each = variants; each < variants + sizeof variants / sizeof *each; each++) {
        if (strcmp(each->name, name)) continue;
        is_known = 1;
        if (each->since <= version && each->is_twin <= wants_twin && (!best || each->since >= best->since)) best = each;
    }
    if (best) *function = getenv("FAKE_THUNKS") ? best->thunk : best->function;
    else *function = is_known || strncmp(name, "cu", 2) ? NULL : (void *)not_supported;
    if (outcome)
        *outcome = *function  ? CU_GET_PROC_ADDRESS_SUCCESS
                   : is_known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                              : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return OK;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL) ?: *function ? OK : CUDA_ERROR_NOT_FOUND;
}
