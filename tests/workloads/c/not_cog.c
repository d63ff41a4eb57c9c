/* Has the symbols by which a Cog VM is recognised, and nothing else of it. Also builds with -m32 and no C library. */

static volatile long stackBasePlus1;

__attribute__((noinline)) void sqGetInterpreterProxy(void) {
    for (;;) stackBasePlus1++;
}

int main(void) {
    long call = sizeof(long) == 8 ? 1 : 4; /* write */
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(call) : "D"(1), "S"("ready\n"), "d"(6) : "rcx", "r11", "memory");
#else
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(1), "c"("ready\n"), "d"(6) : "memory");
#endif
    sqGetInterpreterProxy();
}
