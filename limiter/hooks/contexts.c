#include "contexts.h"

#include "../compute/meter.h"
#include "../memory/census.h"
#include "../memory/records.h"

/* The lock is held across the driver's calls, which for one device wait for each other anyway. */
static struct primary {
    pthread_mutex_t lock;
    CUcontext context; /* null until it is charged */
    unsigned retains;
} primaries[MAX_CARDS];

void contexts_start_over(void) {
    for (int device = 0; device < MAX_CARDS; device++) primaries[device] = (struct primary){.lock = UNLOCKED};
}

struct opening {
    CUresult refusal;
    int card;
    uint64_t expected;
    struct census census;
};

/* The container's last context tells what this one is likely to cost. */
static struct opening before_opening(CUdevice device) {
    struct opening opening = {.card = card_of_device(device)};
    if (share_state() == SHARE_BROKEN) opening.refusal = CUDA_ERROR_OPERATING_SYSTEM;
    if (opening.card == NO_CARD) return opening;
    opening.expected = at_most(PEEK(usage_of(opening.card)->context_bytes), ABSURD_BYTES);
    if (charge(opening.card, opening.expected)) opening.census = census_begin(opening.card);
    else opening.refusal = CUDA_ERROR_OUT_OF_MEMORY;
    return opening;
}

/* False if the context was made but does not fit, so that it must be closed again. */
static bool after_opening(struct opening *opening, CUresult status, const CUcontext *context) {
    int card = opening->card;
    if (card == NO_CARD) return true;
    uint64_t bytes = census_end(&opening->census) ?: opening->expected;
    if (status || !charge(card, excess(bytes, opening->expected))) {
        budget_credit(card, opening->expected);
        return status != CUDA_SUCCESS;
    }
    budget_credit(card, excess(opening->expected, bytes));
    if (bytes != opening->expected) POKE(usage_of(card)->context_bytes, bytes);
    budget_note_contexts(card, bytes);
    records_add((struct record){KIND_CONTEXT, card, .key = (uint64_t)*context, .bytes = bytes, .context = *context});
    return true;
}

static void after_closing(CUcontext context, uint64_t as_of) {
    meter_forget(context);
    records_end_context(context, as_of);
    caches_refresh();
}

static CUresult after_creating(struct opening *opening, CUcontext *context, CUresult status) {
    if (after_opening(opening, status, context)) return status;
    REAL(cuCtxDestroy_v2)(*context);
    *context = NULL;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    struct opening opening = before_opening(device);
    return opening.refusal ?: after_creating(&opening, context, REAL(cuCtxCreate_v2)(context, flags, device));
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device) {
    struct opening opening = before_opening(device);
    if (opening.refusal) return opening.refusal;
    return after_creating(&opening, context, REAL(cuCtxCreate_v3)(context, affinity, count, flags, device));
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *details, unsigned flags, CUdevice device) {
    struct opening opening = before_opening(device);
    return opening.refusal ?: after_creating(&opening, context, REAL(cuCtxCreate_v4)(context, details, flags, device));
}

static CUresult destroy(CUresult (*drivers)(CUcontext), CUcontext context) {
    uint64_t as_of = records_now();
    CUresult status = drivers(context);
    if (!status && as_of) after_closing(context, as_of);
    return status;
}

CUresult cuCtxDestroy(CUcontext context) { return destroy(REAL(cuCtxDestroy), context); }
CUresult cuCtxDestroy_v2(CUcontext context) { return destroy(REAL(cuCtxDestroy_v2), context); }

static CUresult open_primary(CUcontext *context, CUdevice device) {
    struct opening opening = before_opening(device);
    if (opening.refusal) return opening.refusal;
    CUresult status = REAL(cuDevicePrimaryCtxRetain)(context, device);
    if (after_opening(&opening, status, context)) return status;
    REAL(cuDevicePrimaryCtxRelease_v2)(device);
    *context = NULL;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    if (card_of_device(device) == NO_CARD) return open_primary(context, device);
    struct primary *primary = &primaries[device];
    pthread_mutex_lock(&primary->lock);
    CUresult status =
        primary->context ? REAL(cuDevicePrimaryCtxRetain)(context, device) : open_primary(context, device);
    if (!status) {
        primary->context = *context;
        primary->retains++;
    }
    pthread_mutex_unlock(&primary->lock);
    return status;
}

static CUresult let_go(CUresult (*drivers)(CUdevice), CUdevice device, bool is_reset) {
    if (card_of_device(device) == NO_CARD) return drivers(device);
    struct primary *primary = &primaries[device];
    pthread_mutex_lock(&primary->lock);
    uint64_t as_of = records_now();
    CUresult status = drivers(device);
    if (!status) {
        if (!is_reset && primary->retains) primary->retains--;
        unsigned flags;
        int lives = !is_reset && primary->retains;
        if (!is_reset) REAL(cuDevicePrimaryCtxGetState)(device, &flags, &lives); /* Green contexts retain it unseen. */
        if (!lives) {
            after_closing(primary->context, as_of);
            primary->context = NULL;
        }
    }
    pthread_mutex_unlock(&primary->lock);
    return status;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return let_go(REAL(cuDevicePrimaryCtxRelease), device, false); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return let_go(REAL(cuDevicePrimaryCtxReset), device, true); }
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) { return let_go(REAL(cuDevicePrimaryCtxReset_v2), device, true); }

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return let_go(REAL(cuDevicePrimaryCtxRelease_v2), device, false);
}
