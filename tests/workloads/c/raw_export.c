/* Writes the export layout from its specification alone, without the library, and can break it.
 *
 * usage: raw_export sound|garbage|dies|future|no-header
 * The faults of `garbage` and `dies` happen at the first line of input. */
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LOG_BYTES = 4096, ADD = 1, MARK = 4, UNSETTLED = 1, METHOD = 1 };

static uint8_t log_bytes[LOG_BYTES];
static volatile struct {
    char magic[8];
    uint32_t version, reserved;
    uint8_t *log;
    uint64_t log_bytes, head, tail, refused;
    char title[64];
} header = {"VMPROFEX", 1, 0, log_bytes, LOG_BYTES, 0, 0, 0, "raw"};

struct record {
    uint16_t action, flags;
    uint32_t bytes;
    uint64_t time, id, address;
    uint8_t kind, opcode;
    uint16_t rules;
    uint32_t size, map_entries, text_bytes;
    char text[16];
};

/* again: dec rdi; jnz again; ret */
static const uint8_t countdown[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

static void append(struct record record) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    record.time = now.tv_sec * 1000000000ull + now.tv_nsec;
    memcpy(log_bytes + header.head, &record, record.bytes);
    __sync_synchronize();
    header.head += record.bytes;
}

static void run(void *code, double seconds) {
    for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
        ((void (*)(long))code)(1000000);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "sound";
    int anchor = memfd_create("vmprof-export", 0);
    volatile void *address = &header;
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED || write(anchor, &address, sizeof address) < 0 ||
        mmap(NULL, sizeof address, PROT_READ, MAP_PRIVATE, anchor, 0) == MAP_FAILED)
        return perror("raw_export"), 1;
    memcpy(code, countdown, sizeof countdown);
    struct record add = {ADD, 0, sizeof add, 0, 1, (uintptr_t)code, METHOD, 0, 0, sizeof countdown,
                         0,   10, "countdown"};
    append(add);
    if (!strcmp(mode, "future")) header.version = 2;
    if (!strcmp(mode, "no-header")) header.magic[3] = 0;
    puts("ready");
    fflush(stdout);

    while (!poll(&(struct pollfd){.events = POLLIN}, 1, 0)) run(code, 0.01);
    run(code, 0.2);
    if (!strcmp(mode, "dies")) {
        append((struct record){.action = MARK, .flags = UNSETTLED, .bytes = 32});
        memcpy(log_bytes + header.head, &add, 20);
        run(code, 0.2);
        usleep(200000);
        raise(SIGKILL);
    }
    for (int round = 0; round < 30; round++) {
        if (!strcmp(mode, "garbage")) {
            for (int index = 0; index < LOG_BYTES; index++) log_bytes[index] = rand();
            header.head += round % 3 ? (uint64_t)rand() % 512 * 8 : (uint64_t)rand() << 32;
            header.tail = header.head - rand() % LOG_BYTES;
        }
        run(code, 0.01);
    }
    puts("done=1");
    fflush(stdout);
    pause();
}
