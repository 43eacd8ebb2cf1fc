/* The container's share: the node's two files, and which of its cards a device is.
 *
 * The files lie beside the library, so no variable can lead a process away from them. A `card` is an index into both.
 */
#pragma once

#include <pthread.h>

#include "driver.h"
#include "formats.h"

/* For a device that has no limit. */
#define NO_CARD (-1)
#define NO_DEVICE (-1)

enum share_state { SHARE_UNREAD, SHARE_NONE, SHARE_BROKEN, SHARE_OPEN };

extern struct share {
    _Atomic enum share_state state;
    unsigned card_count;
    struct limits *limits;
    struct usage *usage;
    /* Ordinals depend on each process's CUDA_VISIBLE_DEVICES. 0 is "not asked yet", and the rest is the card plus 2. */
    _Atomic unsigned char cards_by_device[MAX_CARDS];
    /* For the parts that keep state of their own. Null until the library's constructor has run. */
    void (*_Atomic in_forked_child)(void);
} share;

enum share_state share_open(void);

static inline enum share_state share_state(void) {
    enum share_state state = atomic_load_explicit(&share.state, memory_order_acquire);
    return state == SHARE_UNREAD ? share_open() : state;
}

static inline struct card_limits *limits_of(int card) { return &share.limits->cards[card]; }
static inline struct card_usage *usage_of(int card) { return &share.usage->cards[card]; }

/* A new descriptor, or -1. Closing any descriptor of that file drops the process's locks on it. */
int share_open_usage(void);

int card_of_uuid(const char *uuid);
int ask_card_of_device(CUdevice device);

static inline int card_of_device(CUdevice device) {
    int known = device >= 0 && device < MAX_CARDS ? share.cards_by_device[device] : 0;
    return known ? known - 2 : ask_card_of_device(device);
}

static inline CUdevice current_device(void) {
    CUdevice device;
    return REAL(cuCtxGetDevice)(&device) ? NO_DEVICE : device;
}

CUdevice device_of_stream(CUstream stream);
CUdevice device_of_location(const CUmemLocation *location);

#define UNLOCKED ((pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER)
