/* The two files beside the library. vendors/nvidia/limits/files.py is the node's side of them. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define FORMAT_VERSION 1
#define MAX_CARDS 128
#define MAX_PROCESSES 1024

/* Any word may change at any time. Times are CLOCK_MONOTONIC, which all of a node's containers share. */
typedef _Atomic uint64_t word;

#define PEEK(place) atomic_load_explicit(&(place), memory_order_relaxed)
#define POKE(place, value) atomic_store_explicit(&(place), value, memory_order_relaxed)

struct header {
    char magic[8];
    uint32_t version;
    uint32_t card_count;
};

enum core_policy { POLICY_DEFAULT, POLICY_FORCE, POLICY_DISABLE };
enum command { COMMAND_RUN, COMMAND_THROTTLE, COMMAND_PAUSE };

struct card_limits {
    char uuid[64];
    word memory_bytes;
    word cores;
    word turn; /* where in the period this container's time is renewed, in percent */
    word command;
    word cost_permille;  /* how much of the time that we measure was really ours */
    word expires_ns;     /* of the two above */
    word seen_launch_ns; /* the last_launch_ns that the node has read */
    word spare;
};

/* "limits": only the node writes it, in place. */
struct limits {
    struct header header;
    word observe_only;
    word core_policy;
    word spare[4];
    struct card_limits cards[];
};

struct card_usage {
    word last_launch_ns;
    word paid_until_ns;
    word measured_ns;
    word context_bytes; /* the size of the newest context */
    word refusals;
    word delays;
    word spare[2];
    word held_bytes[MAX_PROCESSES];
    word held_by_contexts[MAX_PROCESSES];
};

/* "usage": the container's processes write it. Slot N belongs to whoever has a record lock on byte N. */
struct usage {
    struct header header;
    word slots_touched;
    word spare[5];
    struct card_usage cards[];
};

_Static_assert(sizeof(struct limits) == 64 && sizeof(struct card_limits) == 128, "the layout is fixed");
_Static_assert(sizeof(struct usage) == 64 && sizeof(struct card_usage) == 16448, "the layout is fixed");
