/* A JIT that lists nothing, so that a test can write its perf map or its jitdump.
 *
 * It prints where its code is: 256 slots of 64 bytes. Then it obeys lines, and answers each:
 *   run SLOT MILLISECONDS    runs that slot for so much CPU time
 *   fragment COUNT           adds so many mappings, which makes listing them slow
 *   fork SLOT MILLISECONDS   runs that slot in a child, which overwrites slot 1 with other code
 *   map PATH                 maps a file, as a writer does with its jitdump */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SLOTS = 256, SLOT_BYTES = 64 };

#ifdef __aarch64__
/* again: subs x0, x0, 1; b.ne again; ret */
static const uint32_t countdown[] = {0xf1000400, 0x54ffffe1, 0xd65f03c0};

/* The last slot, whose frame only an unwind table explains. */
static const uint32_t opaque[] = {
    0xd10083ff,             /* sub sp, sp, 32 */
    0xf1000400, 0x54ffffe1, /* again: subs x0, x0, 1; b.ne again */
    0x910083ff,             /* add sp, sp, 32 */
    0xd61f03c0,             /* br x30 */
};
#else
static const uint8_t countdown[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3};

/* The last slot, whose frame only an unwind table explains. */
static const uint8_t opaque[] = {
    0x48, 0x83, 0xec, 0x18,             /* sub rsp, 24 */
    0x48, 0xff, 0xcf, 0x75, 0xfb,       /* again: dec rdi; jnz again */
    0x48, 0x8d, 0x05, 0x02, 0, 0, 0,    /* lea rax, [onwards] */
    0xff, 0xe0,                         /* jmp rax */
    0x48, 0x83, 0xc4, 0x18, 0xc3,       /* onwards: add rsp, 24; ret */
};
#endif

__attribute__((noinline)) static void run(uint8_t *code, long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        ((void (*)(long))code)(2000000);
}

__attribute__((noinline)) static void run_in_child(uint8_t *code, long slot, long milliseconds) {
    if (fork() == 0) {
        memcpy(code + SLOT_BYTES, opaque, sizeof opaque);
        __builtin___clear_cache((char *)code, (char *)code + SLOTS * SLOT_BYTES);
        run(code + slot * SLOT_BYTES, milliseconds);
        _exit(0);
    }
    wait(NULL);
}

/* Neighbours with different permissions are not merged. */
static void add_mappings(long count) {
    while (count-- > 0)
        mmap(NULL, 4096, count % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(void) {
    uint8_t *code = mmap(NULL, SLOTS * SLOT_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED) return perror("blank_jit"), 1;
    for (int slot = 0; slot < SLOTS - 1; slot++)
        memcpy(code + slot * SLOT_BYTES, countdown, sizeof countdown);
    memcpy(code + (SLOTS - 1) * SLOT_BYTES, opaque, sizeof opaque);
    __builtin___clear_cache((char *)code, (char *)code + SLOTS * SLOT_BYTES);
    setlinebuf(stdout);
    printf("%ju\n", (uintmax_t)(uintptr_t)code);

    char line[4096], path[4096];
    while (fgets(line, sizeof line, stdin)) {
        long slot, milliseconds, count;
        if (sscanf(line, "run %ld %ld", &slot, &milliseconds) == 2)
            run(code + slot * SLOT_BYTES, milliseconds);
        else if (sscanf(line, "fork %ld %ld", &slot, &milliseconds) == 2)
            run_in_child(code, slot, milliseconds);
        else if (sscanf(line, "fragment %ld", &count) == 1)
            add_mappings(count);
        else if (sscanf(line, "map %4095s", path) != 1 ||
                 mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(path, O_RDONLY), 0) ==
                     MAP_FAILED)
            return perror(line), 1;
        puts("done");
    }
}
