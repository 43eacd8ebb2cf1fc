/* The time that launches take on the card, measured with a pair of events around each.
 *
 * A launch pays an estimate at once, and the difference when it has ended. Nothing here ever waits for the card:
 * a kernel may itself be waiting for one that has yet to be launched.
 */
#pragma once

#include "pace.h"

struct meter;
struct span;

/* The current context's, or null. */
struct meter *meter_open(int card);

/* Settles the launches that have ended. Returns whether some are still running. */
bool meter_collect(struct meter *meter);
void meter_collect_current(void);

/* Null if this launch cannot be measured, so that its estimate stands. */
struct span *meter_begin(struct meter *meter, CUstream stream);
void meter_end(struct span *span, CUstream stream);

/* The driver has destroyed the context, and its events with it. */
void meter_forget(CUcontext context);

/* In a forked child. */
void meters_start_over(void);
