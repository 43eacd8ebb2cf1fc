/* Each live context is charged once, and its end frees what was allocated in it. */
#pragma once

/* In a forked child. */
void contexts_start_over(void);
