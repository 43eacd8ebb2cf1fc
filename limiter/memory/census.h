/* The size of a new context, from NVML's list of a card's processes before and after it is made. */
#pragma once

#include "../base/share.h"

struct census {
    bool nvml_is_open;
    nvmlDevice_t device;
    nvmlProcessInfo_t *processes;
    unsigned count;
    int card;
    uint64_t charged;
};

struct census census_begin(int card);

/* 0 if NVML does not tell. */
uint64_t census_end(struct census *before);
