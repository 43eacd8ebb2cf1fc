/* One line at a time, to stderr. */
#pragma once

/* The values of LIBCUDA_LOG_LEVEL. */
enum level { LOG_ERROR = 0, LOG_WARNING = 1, LOG_INFO = 3, LOG_DEBUG = 4 };

__attribute__((format(printf, 2, 3))) void say(enum level level, const char *format, ...);
