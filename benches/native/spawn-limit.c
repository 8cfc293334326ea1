// spawn-limit PROCESSES COUNT PROGRAM [ARGS...]
// Runs PROGRAM COUNT times from PROCESSES loops that do nothing else, and prints the runs a second.
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern char **environ;

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

static int loop(_Atomic long *left, char **command) {
  while ((*left)-- > 0) {
    pid_t pid;
    int status;
    if (posix_spawn(&pid, command[0], NULL, NULL, command, environ) || waitpid(pid, &status, 0) < 0 || status) return 1;
  }
  return 0;
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fputs("usage: spawn-limit PROCESSES COUNT PROGRAM [ARGS...]\n", stderr);
    return 2;
  }
  _Atomic long *left = mmap(NULL, sizeof *left, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (left == MAP_FAILED) return 1;
  long count = *left = atol(argv[2]);
  double start = seconds();
  for (int processes = atoi(argv[1]); processes > 0; processes--)
    if (fork() == 0) return loop(left, argv + 3);
  int status, failed = 0;
  while (wait(&status) > 0) failed |= status;
  if (failed || *left > 0) return 1;
  printf("%f\n", count / (seconds() - start));
}
