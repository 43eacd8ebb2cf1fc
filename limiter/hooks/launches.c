/* Where work is held back, and where the program waits for it. */
#include "../compute/meter.h"
#include "graphs.h"

#define WHILE_RUNNING_NS (1 * MS)
#define WHILE_IDLE_NS (10 * MS)

/* A launch reads the clock only once the node has seen the last time that was noted, so about once a second. */
static inline bool must_note_activity(int card) {
    return PEEK(usage_of(card)->last_launch_ns) == PEEK(limits_of(card)->seen_launch_ns);
}

static void note_activity(int card) {
    if (must_note_activity(card)) POKE(usage_of(card)->last_launch_ns, clock_ns(CLOCK_MONOTONIC));
}

static inline bool needs_attention(int card) {
    return PEEK(limits_of(card)->command) != COMMAND_RUN || PEEK(share.limits->core_policy) == POLICY_FORCE ||
           must_note_activity(card);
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
    note_activity(card);
    if (pace_command(card, clock_ns(CLOCK_MONOTONIC_COARSE)) == COMMAND_RUN) return NULL;
    if (is_capturing(stream)) return NULL;
    struct meter *meter = meter_open(card);
    if (!meter) return NULL;
    CUstreamCaptureMode mode = relax_capture();
    struct span *span = wait_for_turn(card, meter) ? meter_begin(meter, stream) : NULL;
    restore_capture(mode);
    return span;
}

static inline struct span *before_launch(CUstream stream) {
    int card = card_of_device(current_device());
    return card != NO_CARD && needs_attention(card) ? hold(card, stream) : NULL;
}

static inline bool may_go_straight(void) {
    return atomic_load_explicit(&share.state, memory_order_acquire) == SHARE_OPEN && share.card_count == 1 &&
           !needs_attention(0);
}

/* The usual launch reads a few words and jumps to the driver. All else is apart, so that it saves no registers. */
#define DEFINE_LAUNCH(symbol, parameters, arguments, on_stream, has_graph_memory, preparation)                      \
    static __attribute__((noinline)) CUresult attend_##symbol parameters {                                          \
        CUresult status = (preparation);                                                                            \
        if (status) return status;                                                                                  \
        struct span *span = before_launch(on_stream);                                                               \
        status = REAL(symbol) arguments;                                                                            \
        if (span) meter_end(span, on_stream);                                                                       \
        return status;                                                                                              \
    }                                                                                                               \
    CUresult symbol parameters {                                                                                    \
        __typeof__(&symbol) drivers = (__typeof__(&symbol))driver_functions[ENTRY_##symbol];                        \
        return drivers && !(has_graph_memory) && may_go_straight() ? drivers arguments : attend_##symbol arguments; \
    }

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

// clang-format off
#define DEFINE_FOR_STREAMS(suffix, meaning_of) \
    DEFINE_LAUNCH(cuLaunchKernel##suffix, (SHAPE, void **extra), (PASSED, extra), meaning_of(stream), false, 0) \
    DEFINE_LAUNCH(cuLaunchCooperativeKernel##suffix, (SHAPE), (PASSED), meaning_of(stream), false, 0) \
    DEFINE_LAUNCH(cuLaunchKernelEx##suffix, \
                  (const CUlaunchConfig *config, CUfunction kernel, void **arguments, void **extra), \
                  (config, kernel, arguments, extra), meaning_of(config ? config->hStream : NULL), false, 0) \
    DEFINE_LAUNCH(cuGraphLaunch##suffix, (CUgraphExec graph, CUstream stream), (graph, stream), meaning_of(stream), \
                  PEEK(graphs_allocate), prepare_graph(graph, meaning_of(stream))) \
    CUresult cuStreamSynchronize##suffix(CUstream stream) { \
        return after_waiting(REAL(cuStreamSynchronize##suffix)(stream)); \
    }

DEFINE_FOR_STREAMS(, (CUstream))
DEFINE_FOR_STREAMS(_ptsz, own_if_null)
// clang-format on

CUresult cuEventSynchronize(CUevent event) { return after_waiting(REAL(cuEventSynchronize)(event)); }
CUresult cuCtxSynchronize(void) { return after_waiting(REAL(cuCtxSynchronize)()); }
CUresult cuCtxSynchronize_v2(CUcontext context) { return after_waiting(REAL(cuCtxSynchronize_v2)(context)); }
