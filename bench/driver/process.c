// Starting, pausing and ending the contestants' processes.
#include "process.h"

#include "util.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t caught_signal, busy_group;

static void on_interrupt(int number) {
  caught_signal = number;
  if (busy_group) kill(-busy_group, SIGKILL);
}

void catch_interrupts(void) {
  const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, before;
    sigaction(numbers[i], NULL, &before);
    bool under_nohup = numbers[i] == SIGHUP && before.sa_handler == SIG_IGN;
    if (!under_nohup) sigaction(numbers[i], &action, NULL);
  }
  signal(SIGPIPE, SIG_IGN); // writing to a process that has died is an error like any other
}

int interrupt_signal(void) { return caught_signal; }

// In the child: turns it into the worker.
static _Noreturn void become_worker(const process *p, int requests, int replies) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  signal(SIGTTOU, SIG_IGN); // it is in the terminal's background
  dup2(requests, STDIN_FILENO);
  dup2(replies, STDOUT_FILENO);
  int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (!p->verbose && nowhere >= 0) dup2(nowhere, STDERR_FILENO);

  const char *python = getenv("GRADPLAN_BENCH_PYTHON");
  if (!python || !*python) python = "python3";
  bool in_python = p->backend->is_peer || p->in_python;
  if (in_python)
    execlp(python, python, "-B", beside_program(PEERS_FROM_PROGRAM "/worker.py"), p->backend->name,
           NULL);
  else
    execl("/proc/self/exe", "gradplan-bench", "worker", p->backend->name, NULL);

  dprintf(STDOUT_FILENO, "{\"error\": \"cannot start %s: %s\"}\n",
          in_python ? "Python, which GRADPLAN_BENCH_PYTHON names" : "a worker", strerror(errno));
  _exit(EXIT_DONE);
}

static bool start(process *p) {
  int down[2], up[2];
  if (pipe2(down, O_CLOEXEC) != 0) return false;
  if (pipe2(up, O_CLOEXEC) != 0) {
    close(down[0]);
    close(down[1]);
    return false;
  }
  pid_t id = fork();
  if (id == 0) become_worker(p, down[0], up[1]);
  close(down[0]);
  close(up[1]);
  if (id < 0) {
    close(down[1]);
    close(up[0]);
    return false;
  }
  setpgid(id, id); // the child does too: either may come first
  p->id = id;
  p->requests = fdopen(down[1], "w");
  p->replies = fdopen(up[0], "r");
  return true;
}

// Waits for the process to exit, ends whatever it started, and says how it went.
static siginfo_t reap(process *p) {
  siginfo_t ending = {0};
  fclose(p->requests);
  fclose(p->replies);
  kill(-p->id, SIGCONT);
  waitid(P_PID, (id_t)p->id, &ending, WEXITED | WNOWAIT);
  kill(-p->id, SIGKILL);
  busy_group = 0;
  waitpid(p->id, NULL, 0);
  p->id = 0;
  return ending;
}

static void suspend(const process *p) {
  siginfo_t unused;
  kill(-p->id, SIGSTOP);
  waitid(P_PID, (id_t)p->id, &unused, WSTOPPED | WEXITED | WNOWAIT);
  busy_group = 0;
}

static json_t *exchange(const process *p, const json_t *request) {
  json_dumpf(request, p->requests, JSON_COMPACT);
  fputc('\n', p->requests);
  fflush(p->requests);

  char *line = NULL;
  size_t capacity = 0;
  json_t *reply = getline(&line, &capacity, p->replies) > 0 ? json_loads(line, 0, NULL) : NULL;
  free(line);
  return reply;
}

static json_t *ask(process *p, const json_t *request) {
  if (caught_signal) return json_pack("{ss}", "error", "interrupted");
  if (!p->id && !start(p))
    return json_pack("{so}", "error", text_of("cannot start a process: %s", strerror(errno)));

  busy_group = p->id;
  kill(-p->id, caught_signal ? SIGKILL : SIGCONT);
  json_t *reply = exchange(p, request);
  if (reply) {
    suspend(p);
    return reply;
  }
  siginfo_t ending = reap(p);
  return json_pack("{so}", "error",
                   ending.si_code == CLD_EXITED
                       ? text_of("its process exited with status %d", ending.si_status)
                       : text_of("its process was killed: %s", strsignal(ending.si_status)));
}

json_t *process_ask(process *p, json_t *request) {
  json_t *reply = ask(p, request);
  json_decref(request);
  return reply;
}

bool process_end(process *p) {
  if (!p->id) return true;
  busy_group = p->id;
  if (caught_signal) kill(-p->id, SIGKILL);
  siginfo_t ending = reap(p);
  return caught_signal || (ending.si_code == CLD_EXITED && ending.si_status == 0);
}
