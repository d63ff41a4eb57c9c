/*
 * Threads that block: `waits MODE [THREADS]`. It prints "ready". For each line of input it does one
 * round of work, and prints how long each kind of wait took by its own clock.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static int requests[2], replies[2], silence[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static volatile long sink;

static long nanos(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void put(int pipe[2], long value) {
    sink += write(pipe[1], &value, sizeof value);
}

static inline __attribute__((always_inline)) long take(int pipe[2]) {
    long value = 0;
    sink += read(pipe[0], &value, sizeof value);
    return value;
}

/* Replies after so many microseconds or, if they are negative, at once, and then holds the lock. */
static void *serve(void *unused) {
    for (;;) {
        long micros = take(requests);
        if (micros < 0) pthread_mutex_lock(&lock);
        if (micros > 0) usleep(micros);
        put(replies, 0);
        if (micros < 0) usleep(-micros), pthread_mutex_unlock(&lock);
    }
    return unused;
}

FUNCTION static void nap(void) {
    sink += usleep(7000);
}

FUNCTION static void await_lock(void) {
    pthread_mutex_lock(&lock);
    sink += pthread_mutex_unlock(&lock);
}

/* These two block with the same stack pointer and program counter. */
FUNCTION static void read_pipe(void) {
    sink += take(replies);
}

FUNCTION static void read_slowly(void) {
    sink -= take(replies);
}

FUNCTION static void compute(void) {
    for (long end = nanos(CLOCK_THREAD_CPUTIME_ID) + 2000000; nanos(CLOCK_THREAD_CPUTIME_ID) < end;) sink++;
}

/* The time in which it did not run. */
FUNCTION static long timed(void (*wait)(void)) {
    long start = nanos(CLOCK_MONOTONIC), cpu = nanos(CLOCK_THREAD_CPUTIME_ID);
    wait();
    cpu = nanos(CLOCK_THREAD_CPUTIME_ID) - cpu;
    return nanos(CLOCK_MONOTONIC) - start - cpu;
}

static void known(void) {
    long naps = 0, locks = 0, pipes = 0;
    for (int round = 0; round < 100; round++) {
        naps += timed(nap);
        put(requests, -3000);
        take(replies);
        locks += timed(await_lock);
        for (int read = 0; read < 8; read++) put(requests, 500), pipes += timed(read_pipe);
        compute();
    }
    printf("nap=%ld await_lock=%ld read_pipe=%ld\n", naps, locks, pipes);
}

static void bursty(void) {
    long slow = 0;
    for (int round = 0; round < 12; round++) {
        for (int read = 0; read < 3000; read++) put(requests, 0), timed(read_pipe);
        put(requests, 100000);
        slow += timed(read_slowly);
    }
    printf("read_slowly=%ld\n", slow);
}

FUNCTION static void *stuck(void *unused) {
    pthread_setname_np(pthread_self(), "stuck");
    sink += take(silence);
    return unused;
}

FUNCTION static void *potter(void *unused) {
    for (;;) compute(), sleep(4);
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    if (count < 2 || pipe(requests) || pipe(replies) || pipe(silence)) return 2;
    pthread_create(&thread, NULL, serve, NULL);
    pthread_create(&thread, NULL, stuck, NULL);
    for (long left = count > 2 ? atol(words[2]) : 0; left > 0; left--) {
        pthread_create(&thread, NULL, potter, NULL);
        usleep(2000);
    }
    setlinebuf(stdout);
    puts("ready");
    while (getchar() != EOF) (strcmp(words[1], "bursty") == 0 ? bursty : known)();
}
