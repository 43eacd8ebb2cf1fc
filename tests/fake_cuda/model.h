/* What the fake CUDA and the fake NVML share between processes: the file `model` in $FAKE_NVML_DIR.
 *
 * A card's time is divided equally between the processes that have work on it, as time slicing does. Each process has
 * a clock of the time that it has been served; its streams run side by side on that clock.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CARDS = 4, USERS = 256, HISTORY = 1024 };

struct user {
    _Atomic int pid;
    _Atomic int64_t bytes;
    int64_t served, queued_until; /* on the user's own clock */
    int64_t served_at_sample;
    unsigned marks;
    struct {
        int64_t time, served;
    } history[HISTORY]; /* where that clock changed its rate */
};

struct gpu {
    int64_t now, sampled_at;
    _Atomic int user_count;
    struct user users[USERS];
};

struct model {
    _Atomic int state; /* 0 new, 1 being set up, 2 ready */
    pthread_mutex_t lock;
    struct gpu cards[CARDS];
};

static inline FILE *open_file(const char *name, const char *mode) {
    char path[4096];
    const char *folder = getenv("FAKE_NVML_DIR");
    snprintf(path, sizeof path, "%s/%s", folder ? folder : "/nonexistent", name);
    return fopen(path, mode);
}

static inline struct model *map_model(int create) {
    FILE *file = open_file("model", create ? "a+" : "r+");
    if (!file) return NULL;
    struct model *model = MAP_FAILED;
    if (!ftruncate(fileno(file), sizeof *model))
        model = mmap(NULL, sizeof *model, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0);
    fclose(file);
    if (model == MAP_FAILED) return NULL;
    if (__sync_bool_compare_and_swap((int *)&model->state, 0, 1)) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&model->lock, &kind);
        model->state = 2;
    }
    while (model->state != 2) usleep(100);
    return model;
}

static inline void lock_model(struct model *model) {
    if (pthread_mutex_lock(&model->lock) == EOWNERDEAD) pthread_mutex_consistent(&model->lock);
}

static inline int is_alive(const struct user *user) { return user->pid && (!kill(user->pid, 0) || errno != ESRCH); }

static inline void mark(struct gpu *gpu, struct user *user) {
    user->history[user->marks % HISTORY].time = gpu->now;
    user->history[user->marks++ % HISTORY].served = user->served;
}

static inline void mark_the_busy(struct gpu *gpu) {
    for (struct user *user = gpu->users; user < gpu->users + gpu->user_count; user++)
        if (user->served < user->queued_until) mark(gpu, user);
}

static inline void run_until(struct gpu *gpu, int64_t now) {
    while (gpu->now < now) {
        int64_t busy = 0, shortest = INT64_MAX;
        for (struct user *user = gpu->users; user < gpu->users + gpu->user_count; user++)
            if (user->served < user->queued_until) {
                busy++;
                if (user->queued_until - user->served < shortest) shortest = user->queued_until - user->served;
            }
        int someone_ends = busy && shortest * busy <= now - gpu->now;
        int64_t step = someone_ends ? shortest : busy ? (now - gpu->now) / busy : 0;
        gpu->now = someone_ends ? gpu->now + shortest * busy : now;
        for (struct user *user = gpu->users; user < gpu->users + gpu->user_count; user++)
            if (user->served < user->queued_until) {
                user->served += step;
                if (someone_ends) mark(gpu, user);
            }
    }
}

/* When the user's clock first showed `served`. */
static inline int64_t time_of(const struct gpu *gpu, const struct user *user, int64_t served) {
    int64_t later_time = gpu->now, later_served = user->served;
    for (unsigned back = 1; back <= HISTORY && back <= user->marks; back++) {
        __auto_type earlier = user->history[(user->marks - back) % HISTORY];
        if (earlier.served < served)
            return earlier.time +
                   (double)(later_time - earlier.time) * (served - earlier.served) / (later_served - earlier.served);
        later_time = earlier.time, later_served = earlier.served;
    }
    return later_time;
}
