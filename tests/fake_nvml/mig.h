/* MIG for the fake NVML, by the rules of an A100-40GB, an A30 and an H100-80GB. It is part of fake_nvml.c.
 *
 *   mig        the modes and instances. Deleting it is a reboot.
 *   mig-fails  names a function that is to fail.
 *   mig-busy   the id of a GPU instance that has a process.
 *   mig-salt   a digit that changes the UUIDs.
 */
typedef struct {
    unsigned index, id, slices, most, sms, mib, size, starts, needs_engines;
} Shape;
typedef struct {
    unsigned start, size;
} Place;
typedef struct {
    unsigned version, id, p2p, slices, most, sms, engines[5];
    unsigned long long mib;
    char name[96];
} ShapeInfo;
typedef struct {
    unsigned version, id, slices, most, sms;
} ComputeInfo;
typedef struct {
    void *device;
    unsigned id, profile;
    Place place;
} InstanceInfo;
typedef struct {
    unsigned exists, row, start, inner_sms;
} Instance;
typedef struct {
    struct {
        unsigned is_on;
        Instance instances[64];
    } cards[8];
} Mig;

enum { IN_USE = 19, INSUFFICIENT_RESOURCES = 23, OUTER = 1 << 24, INNER = 2 << 24, MIG_DEVICE = 3 << 24 };

static const Shape A100[] = {{0, 19, 1, 7, 14, 4864, 1, 0x7f, 0}, {1, 14, 2, 3, 28, 9856, 2, 0x15, 0},
                             {2, 9, 3, 2, 42, 19968, 4, 0x11, 0}, {3, 5, 4, 1, 56, 19968, 4, 1, 0},
                             {4, 0, 7, 1, 98, 40192, 8, 1, 0},    {7, 20, 1, 1, 14, 4864, 1, 0x7f, 1},
                             {9, 15, 1, 4, 14, 9856, 2, 0x55, 0}, {0}};
static const Shape A30[] = {{0, 14, 1, 4, 14, 5952, 1, 0xf, 0}, {1, 5, 2, 2, 28, 11968, 2, 5, 0},
                            {3, 0, 4, 1, 56, 24000, 4, 1, 0},   {7, 21, 1, 1, 14, 5952, 1, 0xf, 1},
                            {8, 6, 2, 1, 28, 11968, 2, 5, 1},   {0}};
static const Shape H100[] = {{0, 19, 1, 7, 16, 9984, 1, 0x7f, 0},  {1, 14, 2, 3, 32, 20096, 2, 0x15, 0},
                             {2, 9, 3, 2, 60, 40448, 4, 0x11, 0},  {3, 5, 4, 1, 64, 40448, 4, 1, 0},
                             {4, 0, 7, 1, 132, 81152, 8, 1, 0},    {7, 20, 1, 1, 16, 9984, 1, 0x7f, 1},
                             {9, 15, 1, 4, 26, 20096, 2, 0x55, 0}, {0}};

static const Shape *shapes_of(const char *name) {
    return strstr(name, "A30") ? A30 : strstr(name, "H100") ? H100 : A100;
}

static void unmap_mig(Mig **mig) {
    if (*mig) munmap(*mig, sizeof **mig);
}

static Mig *map_mig(int create) {
    FILE *file = open_file("mig", create ? "a+" : "r+");
    if (!file) return NULL;
    Mig *mig = ftruncate(fileno(file), sizeof *mig)
                   ? NULL
                   : mmap(NULL, sizeof *mig, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    return fclose(file), mig;
}

static int first_word_is(const char *name, const char *word) {
    char text[96] = "";
    FILE *file = open_file(name, "r");
    if (file && fscanf(file, "%95s", text) != 1) *text = 0;
    return file && !fclose(file) && !strcmp(text, word);
}

/* An instance's handle is its kind, its card's handle and its id. */
#define CARD_OF(handle) ((uintptr_t)(handle) < OUTER ? (uintptr_t)(handle) : (uintptr_t)(handle) >> 8 & 0xff)
#define ID_OF(handle) ((uintptr_t)(handle) & 0x3f)
#define HANDLE(kind, handle, id) ((void *)(kind | CARD_OF(handle) << 8 | (id)))
#define WITH_MIG(handle)                                                                                            \
    FIND((void *)CARD_OF(handle));                                                                                  \
    const Shape *shapes = shapes_of(card.name);                                                                     \
    __attribute__((cleanup(unmap_mig))) Mig *mig = map_mig(1);                                                      \
    if (!mig || (!mig->cards[CARD_OF(handle) - 1].is_on && strcmp(card.state, "mig"))) return NOT_SUPPORTED;        \
    Instance *all = mig->cards[CARD_OF(handle) - 1].instances, *instance = &all[ID_OF(handle)];                     \
    if (first_word_is("mig-fails", __func__)) return strstr(__func__, "Destroy") ? IN_USE : INSUFFICIENT_RESOURCES; \
    if ((uintptr_t)handle >= OUTER && !instance->exists) return INVALID_ARGUMENT;                                   \
    (void)shapes
#define SHAPE_WITH(field, value)                            \
    const Shape *shape = shapes;                            \
    while (shape->slices && shape->field != value) shape++; \
    if (!shape->slices) return NOT_SUPPORTED

const char *nvmlErrorString(int error) {
    return error == INSUFFICIENT_RESOURCES ? "Insufficient Resources" : "In use by another client";
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    FIND(handle);
    __attribute__((cleanup(unmap_mig))) Mig *mig = map_mig(0);
    *current = *pending = !strcmp(card.state, "mig") || (mig && mig->cards[CARD_OF(handle) - 1].is_on);
    return strstr(card.name, "T4") ? NOT_SUPPORTED : OK;
}

int nvmlDeviceSetMigMode(void *handle, unsigned mode, unsigned *activation) {
    FIND(handle);
    __attribute__((cleanup(unmap_mig))) Mig *mig = map_mig(1);
    note("set-mig-mode");
    *activation = sessions > 1 || first_word_is("mig-fails", __func__) ? IN_USE : OK;
    if (!*activation) mig->cards[CARD_OF(handle) - 1].is_on = mode;
    return OK;
}

int nvmlDeviceGetGpuInstanceProfileInfoV(void *handle, unsigned index, ShapeInfo *info) {
    WITH_MIG(handle);
    SHAPE_WITH(index, index);
    *info = (ShapeInfo){info->version, shape->id, 0, shape->slices, shape->most, shape->sms, .mib = shape->mib};
    return OK;
}

int nvmlDeviceGetGpuInstancePossiblePlacements_v2(void *handle, unsigned id, Place *places, unsigned *count) {
    WITH_MIG(handle);
    SHAPE_WITH(id, id);
    *count = 0;
    for (unsigned start = 0; start < 8; start++)
        if (shape->starts >> start & 1) places[(*count)++] = (Place){start, shape->size};
    return OK;
}

int nvmlDeviceCreateGpuInstanceWithPlacement(void *handle, unsigned id, const Place *place, void **made) {
    WITH_MIG(handle);
    SHAPE_WITH(id, id);
    if (place->start > 7 || !(shape->starts >> place->start & 1) || place->size != shape->size) return INVALID_ARGUMENT;
    for (Instance *each = all; each < all + 64; each++) {
        int overlaps = each->start < place->start + place->size && place->start < each->start + shapes[each->row].size;
        if (each->exists && (overlaps || (shape->needs_engines && shapes[each->row].needs_engines)))
            return INSUFFICIENT_RESOURCES;
    }
    unsigned made_id = 1 + 8 * (shape - shapes) + place->start;
    all[made_id] = (Instance){1, shape - shapes, place->start, 0};
    return *made = HANDLE(OUTER, handle, made_id), OK;
}

int nvmlDeviceGetGpuInstances(void *handle, unsigned id, void **found, unsigned *count) {
    WITH_MIG(handle);
    *count = 0;
    for (unsigned i = 0; i < 64; i++)
        if (all[i].exists && shapes[all[i].row].id == id) found[(*count)++] = HANDLE(OUTER, handle, i);
    return OK;
}

int nvmlDeviceGetGpuInstanceById(void *handle, unsigned id, void **found) {
    WITH_MIG(handle);
    return id < 64 && all[id].exists ? *found = HANDLE(OUTER, handle, id), OK : NOT_FOUND;
}

int nvmlGpuInstanceGetInfo(void *handle, InstanceInfo *info) {
    WITH_MIG(handle);
    *info = (InstanceInfo){(void *)CARD_OF(handle),
                           ID_OF(handle),
                           shapes[instance->row].id,
                           {instance->start, shapes[instance->row].size}};
    return OK;
}

enum { COMPUTE_PROFILES = 9, ONE_SLICE_REV1 = 7 };
static const unsigned COMPUTE_SLICES[COMPUTE_PROFILES] = {1, 2, 3, 4, 7, 8, 6, 1, 7};

/* 0 if the GPU instance has no such compute profile. Only a second revision fills a wide instance of one slice. */
static unsigned sms_of(const Shape *shapes, const Shape *outer, unsigned index) {
    if (index == ONE_SLICE_REV1) return outer->slices == 1 && outer->sms > shapes->sms ? outer->sms : 0;
    if (index > ONE_SLICE_REV1 || COMPUTE_SLICES[index] > outer->slices) return 0;
    if (COMPUTE_SLICES[index] == outer->slices && outer->slices > 1) return outer->sms;
    return COMPUTE_SLICES[index] * shapes->sms;
}

/* A profile's id is its index plus 100. */
int nvmlGpuInstanceGetComputeInstanceProfileInfoV(void *handle, unsigned index, unsigned engines, ComputeInfo *info) {
    WITH_MIG(handle);
    if (engines || index > ONE_SLICE_REV1) return INVALID_ARGUMENT;
    unsigned sms = sms_of(shapes, &shapes[instance->row], index);
    *info = (ComputeInfo){info->version, index + 100, COMPUTE_SLICES[index], 1, sms};
    return sms ? OK : NOT_SUPPORTED;
}

/* We keep one for each GPU instance. */
int nvmlGpuInstanceCreateComputeInstance(void *handle, unsigned id, void **made) {
    WITH_MIG(handle);
    if (id < 100 || instance->inner_sms) return INSUFFICIENT_RESOURCES;
    instance->inner_sms = sms_of(shapes, &shapes[instance->row], id - 100);
    return instance->inner_sms ? *made = HANDLE(INNER, handle, ID_OF(handle)), OK : NOT_SUPPORTED;
}

int nvmlGpuInstanceGetComputeInstanceById(void *handle, unsigned id, void **found) {
    WITH_MIG(handle);
    return instance->inner_sms && !id ? *found = HANDLE(INNER, handle, ID_OF(handle)), OK : NOT_FOUND;
}

int nvmlComputeInstanceDestroy(void *handle) {
    WITH_MIG(handle);
    if (number_in("mig-busy", -1) == (int)ID_OF(handle)) return IN_USE;
    return instance->inner_sms = 0, OK;
}
int nvmlGpuInstanceDestroy(void *handle) {
    WITH_MIG(handle);
    return instance->inner_sms ? IN_USE : (instance->exists = 0, OK);
}
int nvmlDeviceGetMaxMigDeviceCount(void *handle, unsigned *count) {
    WITH_MIG(handle);
    return *count = shapes->most, OK;
}
int nvmlDeviceGetGpuInstanceId(void *handle, unsigned *id) { return *id = ID_OF(handle), OK; }
int nvmlDeviceGetComputeInstanceId(void *handle, unsigned *id) { return (void)handle, *id = 0, OK; }
int nvmlDeviceGetAttributes_v2(void *handle, unsigned counts[8]) {
    WITH_MIG(handle);
    counts[0] = instance->inner_sms;
    return counts[7] = shapes[instance->row].slices, OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(void *handle, unsigned position, void **found) {
    WITH_MIG(handle);
    for (unsigned i = 0; i < 64; i++)
        if (all[i].exists && all[i].inner_sms && !position--) return *found = HANDLE(MIG_DEVICE, handle, i), OK;
    return NOT_FOUND;
}

static int uuid_of_instance(void *handle, char *out, unsigned size) {
    WITH_MIG(handle);
    snprintf(out, size, "MIG-%.8s-%04x-5555-6666-%012d", card.uuid + 4, (unsigned)ID_OF(handle),
             first_word_is("mig-salt", "1"));
    return OK;
}
