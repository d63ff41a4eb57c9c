/* Lets a language VM tell vmprof what is in its code zone. Link with libvmprof_export.a.
 *
 * The VM must make one call at a time, as it does under its code zone's lock. Strings and lists are
 * copied, and may be null. With a null export, or an id that is zero or freed, a call does nothing.
 * docs/runtimes/export.md is the guide. */
#ifndef VMPROF_EXPORT_H
#define VMPROF_EXPORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vmprof_handle vmprof_handle;
typedef uint64_t vmprof_id;

enum {
    VMPROF_METHOD = 1,
    VMPROF_PIC = 2,
    VMPROF_TRAMPOLINE = 3,
    VMPROF_HANDLER = 4,  /* With a size of zero, it only names the opcode. */
    VMPROF_BYTECODE = 5, /* An interpreter says where it is by an address in one of these. */
};

/* What the code from `offset` up to the next greater offset does. Entries are in the order of their
 * offsets, and several with one offset are inlined calls, outermost first. */
typedef struct {
    uint32_t offset;
    uint32_t from, to; /* Bytecodes; `to` is exclusive. */
    uint32_t line;     /* Zero if it is not known. */
    uint32_t method;   /* Zero for the method itself, or 1 + the index of an inlined one. */
} vmprof_map_entry;

enum { VMPROF_RBX = 3, VMPROF_RBP = 6, VMPROF_RSP = 7 }; /* DWARF numbers; r8 to r15 are 8 to 15. */
enum { VMPROF_NOWHERE, VMPROF_IN_REGISTER, VMPROF_ON_STACK };

/* A register plus an offset, or the stack word there. */
typedef struct {
    uint8_t mode, reg;
    int16_t offset;
} vmprof_location;

/* How to step over a frame whose pc is from `offset` up to the next rule's. */
typedef struct {
    uint32_t offset;
    uint32_t frame_bytes; /* The caller's rsp is `reg` plus this, with the return address below. */
    uint16_t reg;
    uint16_t saved_rbp;               /* How far below the caller's rsp, or zero if untouched. */
    vmprof_location method, bytecode; /* In an interpreter, they add up to a bytecode's address. */
} vmprof_frame_rule;

typedef struct {
    uint8_t kind;
    uint8_t opcode; /* For a handler, the first byte of the instructions that it runs. */
    const void *start;
    size_t size;
    const char *name, *signature, *file;
    const char *tier; /* For a PIC, the state of the sites that call it. */
    const vmprof_map_entry *map;
    size_t map_count;
    const vmprof_frame_rule *frames; /* Without them, vmprof follows the machine code. */
    size_t frame_count;
    const char *const (*pairs)[2]; /* A PIC's classes and targets, or inlined names and files. */
    size_t pair_count;
} vmprof_constituent;

enum {
    VMPROF_DYNAMIC, /* It counts events. */
    VMPROF_STATIC,  /* It counts what is in the compiled code. */
    VMPROF_LEVEL,   /* It does not add up with others, as a heap's size does not. */
};

typedef struct {
    const char *name, *group;
    const char *unit;   /* "count" if null; or "bytes", "ns" and so on. */
    const char *method; /* The guest method that it is counted in. */
    uint8_t kind;
} vmprof_counter;

/* In bytes: inside the objects, and of the arrays outside them. */
typedef struct {
    uint64_t fields, array_capacity, array_used;
} vmprof_storage;

/* The totals over all objects of one shape. */
typedef struct {
    uint64_t objects, bytes;
    vmprof_storage references, primitives;
} vmprof_shape;

/* Half of the log can hold descriptions of what is alive. Zero asks for 4 MiB. */
vmprof_handle *vmprof_open(const char *title, size_t log_bytes);
void vmprof_close(vmprof_handle *handle);

/* Once the code is written, and before it runs. Zero if the log has no room. */
vmprof_id vmprof_add(vmprof_handle *handle, const vmprof_constituent *constituent);
/* Once the code is at `start`, and before anything runs there or where it was. */
void vmprof_moved(vmprof_handle *handle, vmprof_id id, const void *start);
/* When the code, counter or shape is no longer in use, and before its memory is reused. */
void vmprof_free(vmprof_handle *handle, vmprof_id id);
/* Between these, return addresses on the stacks may be out of date. */
void vmprof_begin_moves(vmprof_handle *handle);
void vmprof_end_moves(vmprof_handle *handle);

/* vmprof reads the value or the totals where they are, until they are freed. */
vmprof_id vmprof_add_counter(vmprof_handle *handle, const vmprof_counter *counter,
                             const uint64_t *value);
vmprof_id vmprof_add_shape(vmprof_handle *handle, const char *label, const vmprof_shape *totals);

/* One call of a method, for an interpreter that is written in C. Make it a local variable: vmprof
 * shows the method in place of the native frame that holds it. */
typedef struct {
    volatile uint64_t tag;
    const void *volatile bytecode; /* Set it before each instruction. */
} vmprof_activation;

static inline void vmprof_enter(vmprof_activation *activation, const void *bytecode) {
    activation->bytecode = bytecode;
    activation->tag = (uintptr_t)activation ^ UINT64_C(0xA5C71F0E7D3B9246);
}

/* On every way out of the method, longjmp included. */
static inline void vmprof_leave(vmprof_activation *activation) { activation->tag = 0; }

#ifdef __cplusplus
}
#endif
#endif
