/* `fork_children COUNT MICROSECONDS`: runs so many children of itself in turn, and prints their CPU time. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile long sink;

__attribute__((noipa)) static void toil(long micros) {
    for (clock_t end = clock() + micros; clock() < end;)
        for (int round = 0; round < 10000; round++) sink++;
}

static long nanos_of(int who) {
    struct rusage used;
    getrusage(who, &used);
    return (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000000L +
           (used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1000L;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    long children = atol(words[1]);
    if (children == 0) return toil(atol(words[2])), 0;
    while (children--) {
        if (fork() == 0) _exit(execl(words[0], words[0], "0", words[2], (char *)NULL));
        wait(NULL);
    }
    printf("cpu=%ld\n", nanos_of(RUSAGE_SELF) + nanos_of(RUSAGE_CHILDREN));
}
