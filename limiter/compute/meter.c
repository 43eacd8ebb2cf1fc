#include "meter.h"

#include <stdlib.h>
#include <string.h>

#define SPANS 1024
#define FIRST_ESTIMATE (1 * MS)
#define SMOOTHING 8

enum progress { LAUNCHING, LAUNCHED, UNMEASURED };

struct span {
    CUevent start, end;
    int64_t paid;
    _Atomic enum progress progress;
};

struct meter {
    struct meter *next;
    pthread_mutex_t lock;
    _Atomic(CUcontext) context; /* null while the meter is spare */
    struct state {
        unsigned long long context_id;
        int card;
        bool has_measured;
        int64_t estimate_ns;
        CUevent latest_end;
        int64_t busy_before_it_ns;
        unsigned oldest, count;
        struct span spans[SPANS];
    } state;
};

/* Meters are reused and never freed, so the list is read without a lock. */
static struct meter *_Atomic meters;
static pthread_mutex_t adding = PTHREAD_MUTEX_INITIALIZER;

void meters_start_over(void) {
    adding = UNLOCKED;
    meters = NULL;
}

static struct meter *find(CUcontext context) {
    struct meter *meter = meters;
    while (meter && meter->context != context) meter = meter->next;
    return meter;
}

static struct meter *add(CUcontext context) {
    pthread_mutex_lock(&adding);
    struct meter *meter = find(context) ?: find(NULL);
    if (!meter && (meter = calloc(1, sizeof *meter))) {
        meter->lock = UNLOCKED;
        meter->next = meters;
        meters = meter;
    }
    if (meter) meter->context = context;
    pthread_mutex_unlock(&adding);
    return meter;
}

/* The id tells a new context from an old one at the same address, such as a green one whose end we did not see. */
static struct meter *current_meter(int card_if_new) {
    CUcontext context = NULL;
    unsigned long long id = 0;
    if (REAL(cuCtxGetCurrent)(&context) || !context) return NULL;
    struct meter *meter = find(context) ?: card_if_new == NO_CARD ? NULL : add(context);
    if (!meter) return NULL;
    REAL(cuCtxGetId)(context, &id);
    pthread_mutex_lock(&meter->lock);
    struct state *state = &meter->state;
    if (state->context_id != id) memset(state, 0, sizeof *state);
    state->context_id = id;
    if (card_if_new != NO_CARD) state->card = card_if_new;
    pthread_mutex_unlock(&meter->lock);
    return meter;
}

struct meter *meter_open(int card) { return current_meter(card); }

void meter_forget(CUcontext context) {
    struct meter *meter = context ? find(context) : NULL;
    if (!meter) return;
    pthread_mutex_lock(&meter->lock);
    memset(&meter->state, 0, sizeof meter->state);
    meter->context = NULL;
    pthread_mutex_unlock(&meter->lock);
}

static bool between(CUevent from, CUevent to, int64_t *ns) {
    float ms;
    if (REAL(cuEventElapsedTime)(&ms, from, to) || !(ms > -1e9f && ms < 1e9f)) return false;
    *ns = (double)ms * MS;
    return true;
}

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

/* Streams run side by side, and the time that they share counts once. Times here are from `latest_end`. */
static int64_t without_overlap(struct state *state, struct span *span, int64_t length) {
    int64_t start = 1;
    if (state->latest_end) between(state->latest_end, span->start, &start);
    int64_t end = start + length, busy_from = -state->busy_before_it_ns;
    int64_t overlap = most(least(end, 0) - most(start, busy_from), 0);
    if (end > 0) {
        CUevent spare = state->latest_end;
        state->latest_end = span->end;
        span->end = spare;
        state->busy_before_it_ns = start > 0 ? length : end - least(start, busy_from);
    }
    return length - overlap;
}

static void settle(struct state *state, struct span *span) {
    int64_t length;
    if (!between(span->start, span->end, &length)) return;
    length = without_overlap(state, span, most(length, 0));
    state->estimate_ns += (length - state->estimate_ns) / (state->has_measured ? SMOOTHING : 1);
    state->has_measured = true;
    usage_of(state->card)->measured_ns += length;
    pace_pay(state->card, pace_price(state->card, length) - span->paid);
}

bool meter_collect(struct meter *meter) {
    struct state *state = &meter->state;
    pthread_mutex_lock(&meter->lock);
    for (; state->count; state->count--, state->oldest = (state->oldest + 1) % SPANS) {
        struct span *span = &state->spans[state->oldest];
        enum progress progress = span->progress;
        if (progress == UNMEASURED) continue;
        if (progress == LAUNCHING || REAL(cuEventQuery)(span->end) == CUDA_ERROR_NOT_READY) break;
        settle(state, span);
    }
    bool running = state->count;
    pthread_mutex_unlock(&meter->lock);
    return running;
}

void meter_collect_current(void) {
    struct meter *meter = PEEK(meters) ? current_meter(NO_CARD) : NULL;
    if (!meter) return;
    CUstreamCaptureMode mode = relax_capture();
    meter_collect(meter);
    restore_capture(mode);
}

static bool ensure(CUevent *event) { return *event || !REAL(cuEventCreate)(event, 0); }

struct span *meter_begin(struct meter *meter, CUstream stream) {
    struct state *state = &meter->state;
    pthread_mutex_lock(&meter->lock);
    int64_t expected_ns = state->has_measured ? state->estimate_ns : FIRST_ESTIMATE;
    int64_t price = pace_price(state->card, expected_ns);
    pace_pay(state->card, price);
    if (!state->count) state->oldest = 0; /* So that few events are ever made. */
    struct span *span = state->count < SPANS ? &state->spans[(state->oldest + state->count) % SPANS] : NULL;
    if (span && ensure(&span->start) && ensure(&span->end)) {
        span->paid = price;
        span->progress = LAUNCHING;
        state->count++;
    } else {
        usage_of(state->card)->measured_ns += expected_ns;
        span = NULL;
    }
    pthread_mutex_unlock(&meter->lock);

    if (!span || !REAL(cuEventRecord)(span->start, stream)) return span; /* It blocks if the queue is full. */
    span->progress = UNMEASURED;
    return NULL;
}

void meter_end(struct span *span, CUstream stream) {
    span->progress = REAL(cuEventRecord)(span->end, stream) ? UNMEASURED : LAUNCHED;
}
