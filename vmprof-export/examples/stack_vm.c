/* A bytecode interpreter in C, with one method in machine code, that tells vmprof about both.
 *
 *   cargo build --release --package vmprof-export
 *   cc -O2 -I vmprof-export/include vmprof-export/examples/stack_vm.c \
 *       target/release/libvmprof_export.a -o stack_vm
 *   sudo vmprof --details -- ./stack_vm 3
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "vmprof_export.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* An instruction is an opcode and an operand. */
enum { PUSH, ARGUMENT, ADD, SUB, SKIP_IF_BELOW, CALL, CALL_COMPILED, RETURN };
static const char *const opcode_names[] = {"push",          "argument", "add",           "sub",
                                           "skip_if_below", "call",     "call_compiled", "return"};

enum { FRAME, FIB };
static const uint8_t frame[] = {PUSH, 20, CALL, FIB, CALL_COMPILED, 0, RETURN, 0};
static const uint8_t fib[] = {
    ARGUMENT, 0, PUSH, 2, SKIP_IF_BELOW, 20,                 /* if n >= 2 */
    ARGUMENT, 0, PUSH, 1, SUB,           0,  CALL, FIB,      /*   return fib(n - 1) */
    ARGUMENT, 0, PUSH, 2, SUB,           0,  CALL, FIB, ADD, 0, RETURN, 0, /* + fib(n - 2) */
    ARGUMENT, 0, RETURN, 0,                                  /* return n */
};
static const uint8_t *const methods[] = {frame, fib};

/* What a compiler would make of `scramble(n)`. It keeps no frame pointer. */
static const uint8_t scramble[] = {
    0x53,                   /* push rbx */
    0x48, 0x6b, 0xdf, 0x10, /* imul rbx, rdi, 16 */
    0x48, 0x0f, 0xaf, 0xff, /* again: imul rdi, rdi */
    0x48, 0xff, 0xcb,       /* dec rbx */
    0x75, 0xf7,             /* jnz again */
    0x48, 0x89, 0xf8,       /* mov rax, rdi */
    0x5b, 0xc3,             /* pop rbx; ret */
};

static uint64_t (*compiled)(uint64_t);
static uint64_t calls;
static vmprof_shape method_shape = {
    .objects = COUNT(methods),
    .bytes = sizeof methods + sizeof frame + sizeof fib,
    .references = {.fields = sizeof methods},
    .primitives = {.array_capacity = sizeof frame + sizeof fib,
                   .array_used = sizeof frame + sizeof fib},
};

__attribute__((noinline)) static uint64_t interpret(const uint8_t *pc, uint64_t argument) {
    uint64_t stack[8] = {0}, *top = stack;
    vmprof_activation activation;
    vmprof_enter(&activation, pc);
    calls++;
    for (;; pc += 2) {
        activation.bytecode = pc;
        switch (pc[0]) {
        case PUSH: *++top = pc[1]; break;
        case ARGUMENT: *++top = argument; break;
        case ADD: top--, top[0] += top[1]; break;
        case SUB: top--, top[0] -= top[1]; break;
        case SKIP_IF_BELOW: top -= 2, pc += top[1] < top[2] ? pc[1] : 0; break;
        case CALL: *top = interpret(methods[pc[1]], *top); break;
        case CALL_COMPILED: *top = compiled(*top); break;
        default: vmprof_leave(&activation); return *top;
        }
    }
}

static void publish(vmprof_handle *vmprof, const void *code) {
    for (uint8_t opcode = 0; opcode < COUNT(opcode_names); opcode++)
        vmprof_add(vmprof, &(vmprof_constituent){
            .kind = VMPROF_HANDLER, .name = opcode_names[opcode], .opcode = opcode});
    vmprof_add(vmprof, &(vmprof_constituent){
        .kind = VMPROF_BYTECODE, .name = "frame", .start = frame, .size = sizeof frame});

    const vmprof_map_entry lines[] = {
        {0, 0, 6, 1, 0}, {6, 6, 14, 2, 0}, {14, 14, 26, 3, 0}, {26, 26, 30, 4, 0}};
    vmprof_add(vmprof, &(vmprof_constituent){
        .kind = VMPROF_BYTECODE, .name = "fib", .file = "demo.stack",
        .start = fib, .size = sizeof fib, .map = lines, .map_count = COUNT(lines)});

    const vmprof_map_entry map[] = {{1, 0, 4, 7, 0}, {5, 4, 12, 8, 0}, {14, 12, 14, 9, 0}};
    vmprof_add(vmprof, &(vmprof_constituent){
        .kind = VMPROF_METHOD, .name = "scramble", .file = "demo.stack", .tier = "compiled",
        .start = code, .size = sizeof scramble, .map = map, .map_count = COUNT(map)});

    vmprof_add_counter(vmprof, &(vmprof_counter){.group = "interpreter", .name = "calls"}, &calls);
    vmprof_add_shape(vmprof, "Method", &method_shape);
}

int main(int count, char **words) {
    double seconds = count == 2 ? atof(words[1]) : 0;
    if (seconds <= 0) return fprintf(stderr, "usage: stack_vm SECONDS\n"), 2;
    void *code = mmap(NULL, sizeof scramble, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED) return perror("cannot map the code zone"), 1;
    compiled = (uint64_t(*)(uint64_t))memcpy(code, scramble, sizeof scramble);

    vmprof_handle *vmprof = vmprof_open("stack_vm", 0);
    publish(vmprof, code);
    puts("ready");
    fflush(stdout);
    while (clock() < seconds * CLOCKS_PER_SEC)
        for (int round = 0; round < 10; round++) interpret(methods[FRAME], 0);
    vmprof_close(vmprof);
}
