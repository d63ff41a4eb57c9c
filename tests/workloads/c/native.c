/*
 * Native workloads: `native MODE [ARGUMENT...]`. Each prints "ready". Then it runs until its input
 * ends or, with SECONDS in the environment, for that long, after which it prints its CPU time.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))
#define PAGE 4096UL

static volatile unsigned long sink;
static char **arguments;

static long nanos(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long number(int index) {
    return atol(arguments[index]);
}

static inline __attribute__((always_inline)) unsigned long mix(unsigned long state, long rounds) {
    while (rounds--) state = state * 6364136223846793005UL + (state >> 17); /* mixing */
    return state;
}

FUNCTION static void spin(long rounds) {
    sink = mix(sink, rounds); /* call of mix */
}

static void busy(void) {
    spin(100000);
}

static void idle(void) {
    spin(100000);
    usleep(20000);
}

static void *work(void *rounds) {
    spin((long)rounds);
    return NULL;
}

static void short_threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, (void *)250000L);
    pthread_join(thread, NULL);
}

static void *spawn_forever(void *unused) {
    for (;;) short_threads();
    return unused;
}

static void main_exits(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, spawn_forever, NULL);
    usleep(number(2) * 1000);
    pthread_exit(NULL);
}

FUNCTION static void first_part(long end) {
    while (nanos(CLOCK_MONOTONIC) < end) continue;
}

FUNCTION static void second_part(long end) {
    while (nanos(CLOCK_MONOTONIC) < end) continue;
}

/* 30% and 70% of each period, in step with the clock whatever interrupts it. */
static void periodic(void) {
    long period = 1000000000L / number(2), now = nanos(CLOCK_MONOTONIC);
    long start = now - (now + period * number(3) / 100) % period;
    first_part(start + period * 3 / 10);
    second_part(start + period);
}

FUNCTION static void read_zeros(void) {
    static char buffer[1 << 16];
    static int zero;
    if (!zero) zero = open("/dev/zero", O_RDONLY);
    sink += read(zero, buffer, sizeof buffer);
}

FUNCTION static void recurse(long depth) {
    if (depth > 1) recurse(depth - 1);
    else spin(1000000);
    sink++;
}

static void deep(void) {
    recurse(number(2));
}

FUNCTION static void wide_frame(long depth, long resident) {
    char buffer[65536];
    memset(buffer, 1, sizeof buffer);
    if (!resident) madvise((void *)(((unsigned long)buffer + PAGE) & ~(PAGE - 1)), 8 * PAGE, MADV_DONTNEED);
    if (depth > 1) wide_frame(depth - 1, resident);
    else spin(10000000);
    sink += buffer[sink % sizeof buffer];
}

static void wide(void) {
    wide_frame(number(2), number(3));
}

FUNCTION static void on_signal(int unused) {
    spin(1000000);
    sink += unused;
}

FUNCTION static void signalled(void) {
    signal(SIGUSR1, on_signal);
    sink += raise(SIGUSR1);
}

static void allocate(void) {
    void *blocks[64];
    for (int index = 0; index < 64; index++) sink += (unsigned long)(blocks[index] = malloc(2000 + 48 * index));
    for (int index = 0; index < 64; index++) free(blocks[index]);
}

static inline __attribute__((always_inline)) void run_plugin(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    unsigned long (*function)(unsigned long) = (unsigned long (*)(unsigned long))dlsym(library, name);
    for (long end = nanos(CLOCK_MONOTONIC) + 150000000; nanos(CLOCK_MONOTONIC) < end;) sink = function(sink);
    dlclose(library);
}

FUNCTION static void call_alpha(void) {
    run_plugin(arguments[2], "alpha");
    sink++;
}

FUNCTION static void call_omega(void) {
    run_plugin(arguments[3], "omega");
    sink++;
}

static void plugins(void) {
    call_alpha();
    call_omega();
}

static void replace_self(void) {
    first_part(nanos(CLOCK_MONOTONIC) + 500000000);
    execv(arguments[2], arguments + 2);
}

static void secret(void) {
    volatile char password[32];
    for (size_t index = 0; index < sizeof password; index++) password[index] = (char)('A' + index * 7 % 26);
    busy();
}

static void *await_end(void *unused) {
    const char *seconds = getenv("SECONDS");
    if (seconds) {
        usleep((useconds_t)(atof(seconds) * 1e6));
        printf("cpu=%ld\n", nanos(CLOCK_PROCESS_CPUTIME_ID));
        fflush(stdout);
    } else {
        while (getchar() != EOF) continue;
    }
    _exit(0);
    return unused;
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*step)(void);
    } modes[] = {
        {"busy", busy},         {"idle", idle},           {"short-threads", short_threads},
        {"periodic", periodic}, {"syscalls", read_zeros}, {"main-exits", main_exits},
        {"deep", deep},         {"wide", wide},           {"signalled", signalled},
        {"allocate", allocate}, {"plugins", plugins},     {"exec", replace_self},
        {"secret", secret},
    };
    arguments = words;
    for (size_t index = 0; count > 1 && index < sizeof modes / sizeof *modes; index++) {
        if (strcmp(modes[index].name, words[1]) == 0) {
            pthread_t thread;
            pthread_create(&thread, NULL, await_end, NULL);
            puts("ready");
            fflush(stdout);
            for (;;) modes[index].step();
        }
    }
    fputs("unknown mode\n", stderr);
    return 2;
}
