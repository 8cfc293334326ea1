// A keep-alive HTTP sink on a free loopback port, which it prints. In C, to leave the CPU to what is measured.
//   POST /       is counted
//   POST /tick   is counted, and its lateness against the Cronce-Tick header is kept
//   GET /        "POSTS MICROSECONDS": the count, and when the last one came, on CLOCK_MONOTONIC
//   GET /ticks   the latenesses in microseconds, which are then forgotten
// Requests must be under 4 KiB, and bodies must have a Content-Length.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { MAX_FD = 16384, MAX_REQUEST = 4096, MAX_TICKS = 1 << 20, MAX_DIGITS = 21, MAX_EVENTS = 128 };

static struct connection {
  int length;
  char buffer[MAX_REQUEST];
} connections[MAX_FD];
static long long posts, last_post, lateness[MAX_TICKS];
static int ticks;

static long long microseconds(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000LL + now.tv_nsec / 1000;
}

static int starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static const char *header(const char *request, const char *head_end, const char *name) {
  const char *found = strcasestr(request, name);
  return found && found < head_end ? found + strlen(name) : NULL;
}

static int send_all(int fd, const char *bytes, int length, int flags) {
  return send(fd, bytes, length, MSG_NOSIGNAL | flags) == length ? 0 : -1;
}

static int answer_post(int fd, const char *request, const char *head_end) {
  static const char ok[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
  const char *tick = starts_with(request, "POST /tick") ? header(request, head_end, "cronce-tick:") : NULL;
  struct tm due = {0};
  if (tick && ticks < MAX_TICKS && strptime(tick, " %Y-%m-%dT%H:%M:%SZ", &due))
    lateness[ticks++] = microseconds(CLOCK_REALTIME) - timegm(&due) * 1000000LL;
  posts++;
  last_post = microseconds(CLOCK_MONOTONIC);
  return send_all(fd, ok, sizeof ok - 1, 0);
}

static int answer_get(int fd, const char *request) {
  static char body[MAX_TICKS * MAX_DIGITS + 1];
  char head[64];
  int length = 0;
  if (starts_with(request, "GET /ticks")) {
    for (int i = 0; i < ticks; i++) length += sprintf(body + length, "%lld ", lateness[i]);
    ticks = 0;
  } else {
    length = sprintf(body, "%lld %lld", posts, last_post);
  }
  int head_length = sprintf(head, "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", length);
  return send_all(fd, head, head_length, length ? MSG_MORE : 0) || send_all(fd, body, length, 0);
}

// Returns nonzero if the connection must be closed.
static int serve(int fd) {
  struct connection *c = &connections[fd];
  int got = read(fd, c->buffer + c->length, MAX_REQUEST - 1 - c->length);
  if (got <= 0) return -1;
  c->length += got;
  for (;;) {
    c->buffer[c->length] = 0;
    const char *head_end = strstr(c->buffer, "\r\n\r\n");
    if (!head_end) return 0;
    const char *body_length = header(c->buffer, head_end, "content-length:");
    int size = head_end + 4 - c->buffer + (body_length ? atoi(body_length) : 0);
    if (size <= 0) return -1;
    if (size > c->length) return 0;
    if (c->buffer[0] == 'P' ? answer_post(fd, c->buffer, head_end) : answer_get(fd, c->buffer)) return -1;
    c->length -= size;
    memmove(c->buffer, c->buffer + size, c->length);
  }
}

static void watch(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
  connections[fd].length = 0;
  epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event);
}

int main(void) {
  int on = 1, server = socket(AF_INET, SOCK_STREAM, 0), poller = epoll_create1(0);
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (bind(server, (void *)&address, size) || listen(server, 4096) || getsockname(server, (void *)&address, &size)) {
    perror("sink");
    return 1;
  }
  printf("%d\n", ntohs(address.sin_port));
  fflush(stdout);
  watch(poller, server);
  for (;;) {
    struct epoll_event ready[MAX_EVENTS];
    int count = epoll_wait(poller, ready, MAX_EVENTS, -1);
    for (int i = 0; i < count; i++) {
      int fd = ready[i].data.fd;
      if (fd != server) {
        if (serve(fd)) close(fd);
      } else if ((fd = accept(server, NULL, NULL)) >= MAX_FD) {
        close(fd);
      } else if (fd >= 0) {
        watch(poller, fd);
      }
    }
  }
}
