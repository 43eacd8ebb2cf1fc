/* Where work is held back, and where the program waits for it. */
#include "graphs.h"
#include "meter.h"

#define WHILE_RUNNING_NS (1 * MS)
#define WHILE_IDLE_NS (10 * MS)

/* The coarse clock is a read of memory, and the word changes only at its ticks. */
static inline void note_activity(int card) {
    uint64_t now = clock_ns(CLOCK_MONOTONIC_COARSE);
    if (PEEK(usage_of(card)->last_launch_ns) != now) POKE(usage_of(card)->last_launch_ns, now);
}

/* Returns whether the launch is to be measured. */
static bool wait_for_turn(int card, struct meter *meter) {
    for (bool has_waited = false;; has_waited = true) {
        bool running = meter_collect(meter);
        int64_t now = clock_ns(CLOCK_MONOTONIC);
        enum command command = pace_command(card, now);
        int64_t wait_ns = command == COMMAND_PAUSE ? WHILE_IDLE_NS
                          : command == COMMAND_RUN ? 0
                                                   : pace_wait_ns(card, now);
        if (!wait_ns) return command == COMMAND_THROTTLE;
        if (!has_waited) usage_of(card)->delays++;
        if (PEEK(share.limits->observe_only)) return false;
        /* Work that ends may bring a refund, and the node may change its mind. */
        nanosleep(&(struct timespec){.tv_nsec = at_most(wait_ns, running ? WHILE_RUNNING_NS : WHILE_IDLE_NS)}, NULL);
        note_activity(card);
    }
}

static __attribute__((noinline)) struct span *hold(int card, CUstream stream) {
    if (pace_command(card, clock_ns(CLOCK_MONOTONIC_COARSE)) == COMMAND_RUN) return NULL;
    if (card != card_of_device(current_device()) || is_capturing(stream)) return NULL;
    struct meter *meter = meter_open(card);
    if (!meter) return NULL;
    CUstreamCaptureMode mode = relax_capture();
    struct span *span = wait_for_turn(card, meter) ? meter_begin(meter, stream) : NULL;
    restore_capture(mode);
    return span;
}

static inline struct span *before_launch(CUstream stream) {
    if (share_state() != SHARE_OPEN) return NULL;
    int card = share.card_count == 1 ? 0 : card_of_device(current_device());
    if (card == NO_CARD) return NULL;
    note_activity(card);
    bool is_free = PEEK(limits_of(card)->command) == COMMAND_RUN && PEEK(share.limits->core_policy) != POLICY_FORCE;
    return is_free ? NULL : hold(card, stream);
}

#define LAUNCH(stream, call)                         \
    ({                                               \
        CUstream stream_ = (stream);                 \
        struct span *span_ = before_launch(stream_); \
        CUresult status_ = (call);                   \
        if (span_) meter_end(span_, stream_);        \
        status_;                                     \
    })

#define SHAPE                                                                                        \
    CUfunction kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, \
        unsigned shared_bytes, CUstream stream, void **arguments
#define PASSED kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments

/* Pools give memory back when the program waits. Our siblings could not see that for themselves. */
static CUresult after_waiting(CUresult status) {
    caches_refresh();
    meter_collect_current();
    return status;
}

#define DEFINE_FOR_STREAMS(suffix, meaning_of)                                                           \
    CUresult cuLaunchKernel##suffix(SHAPE, void **extra) {                                               \
        return LAUNCH(meaning_of(stream), REAL(cuLaunchKernel##suffix)(PASSED, extra));                  \
    }                                                                                                    \
    CUresult cuLaunchCooperativeKernel##suffix(SHAPE) {                                                  \
        return LAUNCH(meaning_of(stream), REAL(cuLaunchCooperativeKernel##suffix)(PASSED));              \
    }                                                                                                    \
    CUresult cuLaunchKernelEx##suffix(const CUlaunchConfig *config, CUfunction kernel, void **arguments, \
                                      void **extra) {                                                    \
        CUstream stream = meaning_of(config ? config->hStream : NULL);                                   \
        return LAUNCH(stream, REAL(cuLaunchKernelEx##suffix)(config, kernel, arguments, extra));         \
    }                                                                                                    \
    CUresult cuGraphLaunch##suffix(CUgraphExec graph, CUstream stream) {                                 \
        return prepare_graph(graph, meaning_of(stream))                                                  \
                   ?: LAUNCH(meaning_of(stream), REAL(cuGraphLaunch##suffix)(graph, stream));            \
    }                                                                                                    \
    CUresult cuStreamSynchronize##suffix(CUstream stream) {                                              \
        return after_waiting(REAL(cuStreamSynchronize##suffix)(stream));                                 \
    }

DEFINE_FOR_STREAMS(, (CUstream))
DEFINE_FOR_STREAMS(_ptsz, own_if_null)

CUresult cuEventSynchronize(CUevent event) { return after_waiting(REAL(cuEventSynchronize)(event)); }
CUresult cuCtxSynchronize(void) { return after_waiting(REAL(cuCtxSynchronize)()); }
CUresult cuCtxSynchronize_v2(CUcontext context) { return after_waiting(REAL(cuCtxSynchronize_v2)(context)); }
