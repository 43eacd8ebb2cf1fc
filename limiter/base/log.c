#include "log.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void say(enum level level, const char *format, ...) {
    const char *setting = getenv("LIBCUDA_LOG_LEVEL");
    if ((int)level > (setting && *setting >= '0' && *setting <= '9' ? *setting - '0' : LOG_WARNING)) return;

    char message[400], line[sizeof message + 32];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    int length = snprintf(line, sizeof line, "slicewise[%d]: %s\n", getpid(), message);

    /* A full pipe would stall the program, and a broken one would kill it. */
    struct pollfd output = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (poll(&output, 1, 0) == 1 && output.revents == POLLOUT && write(STDERR_FILENO, line, length) < 0) return;
}
