/* Arithmetic that cannot wrap. */
#pragma once

#include <stdint.h>

static inline uint64_t at_most(uint64_t value, uint64_t ceiling) { return value < ceiling ? value : ceiling; }
static inline uint64_t excess(uint64_t value, uint64_t floor) { return value > floor ? value - floor : 0; }

static inline uint64_t product(uint64_t a, uint64_t b) { return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a; }
