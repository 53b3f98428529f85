/* Usage: timed FILE PROGRAM [ARGUMENT...]
 *
 * Runs PROGRAM, and writes its time, its CPU time and its peak memory in bytes to FILE.
 *
 * A child's peak memory starts at its parent's, so this small process goes in between. It also
 * holds the clock, so that its own start is not charged to what it measures. */
#include <spawn.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double seconds(struct timeval time)
{
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

int main(int argc, char **argv)
{
    pid_t child;
    int status;
    struct rusage usage;
    double started = now();
    if (argc < 3 || posix_spawn(&child, argv[2], NULL, NULL, argv + 2, environ) != 0 ||
        wait4(child, &status, 0, &usage) != child) {
        (void)fputs("timed: cannot run the program\n", stderr);
        return 1;
    }
    double wall = now() - started;

    FILE *file = fopen(argv[1], "w");
    if (!file) {
        perror(argv[1]);
        return 1;
    }
    (void)fprintf(file, "%.6f %.6f %ld\n", wall, seconds(usage.ru_utime) + seconds(usage.ru_stime),
                  usage.ru_maxrss * 1024);
    return fclose(file) != 0 || status != 0;
}
