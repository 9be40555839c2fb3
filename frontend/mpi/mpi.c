// libgradplan_mpi: a group's transport, as nonblocking collectives on a communicator of its own.
#include <gradplan/plan.h>
#include <gradplan_mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// One MPI_Test takes one round of a collective. A few more let it finish within the same poll.
#define TESTS_A_POLL 3

typedef struct channel {
  MPI_Comm communicator;
  MPI_Request request;
} channel;

// MPI itself is process-wide, and so is the duty to finalize it.
static _Atomic bool initialized_here;
static _Atomic int holders;
// A collective was given up. MPI_Finalize would wait for the same ranks, for ever.
static _Atomic bool is_stuck;

// Set while a group is freed that some other rank could not make, so that it waits for no vote.
static _Thread_local bool abandoning;

static plan_status fail(plan_error *err, plan_status code, const char *what, const char *why) {
  if (!err) return code;
  *err = (plan_error){.code = code};
  snprintf(err->message, sizeof err->message, "%s: %s", what, why);
  return code;
}

static plan_status check(const char *call, int result, plan_error *err) {
  if (result == MPI_SUCCESS) return PLAN_OK;
  char why[MPI_MAX_ERROR_STRING] = "it failed";
  MPI_Error_string(result, why, &(int){0});
  return fail(err, PLAN_IO_ERROR, call, why);
}

// MPI aborts the program at any other call once it is finalized.
static bool is_finalized(void) {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag;
}

static bool is_initialized(void) {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag;
}

#define CALL(err, function, ...)                                                                   \
  (is_finalized() ? fail(err, PLAN_UNAVAILABLE, #function, "MPI has been finalized")               \
                  : check(#function, function(__VA_ARGS__), err))

static void let_go_of_mpi(void) {
  if (atomic_fetch_sub(&holders, 1) == 1 && initialized_here && !is_stuck && !is_finalized())
    MPI_Finalize();
}

// ---- The transport ----

static plan_status all_gather(void *context, void *parts, size_t bytes, plan_error *err) {
  channel *c = context;
  if (abandoning) return PLAN_IO_ERROR;
  return CALL(err, MPI_Iallgather, MPI_IN_PLACE, 0, MPI_BYTE, parts, (int)bytes, MPI_BYTE,
              c->communicator, &c->request);
}

static plan_status all_to_all(void *context, const void *parts, void *out_parts, size_t bytes,
                              plan_error *err) {
  channel *c = context;
  return CALL(err, MPI_Ialltoall, parts, (int)bytes, MPI_BYTE, out_parts, (int)bytes, MPI_BYTE,
              c->communicator, &c->request);
}

static plan_status broadcast(void *context, void *data, size_t bytes, int32_t root,
                             plan_error *err) {
  channel *c = context;
  return CALL(err, MPI_Ibcast, data, (int)bytes, MPI_BYTE, root, c->communicator, &c->request);
}

static plan_status progress(void *context, bool wait, bool *out_done, plan_error *err) {
  channel *c = context;
  int done = wait;
  plan_status status = wait ? CALL(err, MPI_Wait, &c->request, MPI_STATUS_IGNORE) : PLAN_OK;
  for (int i = 0; status == PLAN_OK && !done && i < TESTS_A_POLL; i++)
    status = CALL(err, MPI_Test, &c->request, &done, MPI_STATUS_IGNORE);
  *out_done = done;
  return status;
}

static void release(void *context) {
  channel *c = context;
  if (c->request != MPI_REQUEST_NULL)
    is_stuck = true;
  else if (c->communicator != MPI_COMM_NULL)
    CALL(NULL, MPI_Comm_free, &c->communicator);
  let_go_of_mpi();
}

// ---- Groups ----

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// After this, the blocking calls that make a group wait for no rank that is elsewhere.
static plan_status meet(MPI_Comm original, channel *c, plan_error *err) {
  double deadline = now() + plan_group_timeout(NULL);
  plan_status status = CALL(err, MPI_Ibarrier, original, &c->request);
  for (bool done = false; status == PLAN_OK && !done; sched_yield()) {
    status = progress(c, false, &done, err);
    if (status == PLAN_OK && !done && now() > deadline)
      return fail(err, PLAN_IO_ERROR, "mpi_group",
                  "timed out waiting for the other ranks (see GRADPLAN_GROUP_TIMEOUT)");
  }
  return status;
}

// The duplicate alone is told to return its errors.
static plan_status duplicate(MPI_Comm original, channel *c, plan_transport *t, plan_error *err) {
  int between_groups = 0;
  plan_status status = CALL(err, MPI_Comm_test_inter, original, &between_groups);
  if (between_groups)
    return fail(err, PLAN_INVALID_ARGUMENT, "mpi_group", "got an intercommunicator");
  if (status == PLAN_OK) status = meet(original, c, err);
  if (status == PLAN_OK) status = CALL(err, MPI_Comm_dup, original, &c->communicator);
  if (status == PLAN_OK)
    status = CALL(err, MPI_Comm_set_errhandler, c->communicator, MPI_ERRORS_RETURN);
  if (status == PLAN_OK) status = CALL(err, MPI_Comm_rank, c->communicator, &t->rank);
  t->cores = plan_default_cores(); // the rank with the fewest sets the pace
  if (status == PLAN_OK)
    status =
        CALL(err, MPI_Allreduce, MPI_IN_PLACE, &t->cores, 1, MPI_INT64_T, MPI_MIN, c->communicator);
  return status == PLAN_OK ? CALL(err, MPI_Comm_size, c->communicator, &t->size) : status;
}

// Returns `group`, which may be NULL, if every rank has one.
static plan_group *all_or_none(plan_group *group, MPI_Comm original, plan_error *err) {
  int all_made = group != NULL;
  plan_status status =
      CALL(err, MPI_Allreduce, MPI_IN_PLACE, &all_made, 1, MPI_INT, MPI_LAND, original);
  if (!group || (status == PLAN_OK && all_made)) return group;
  if (status == PLAN_OK)
    fail(err, PLAN_OUT_OF_MEMORY, "mpi_group", "another rank is out of memory");
  abandoning = true;
  plan_group_free(group);
  abandoning = false;
  return NULL;
}

plan_group *plan_mpi_group(MPI_Comm communicator, plan_error *err) {
  if (!is_initialized() || communicator == MPI_COMM_NULL) {
    fail(err, PLAN_INVALID_ARGUMENT, "mpi_group",
         is_initialized() ? "got MPI_COMM_NULL" : "MPI is not initialized (use plan_mpi_world)");
    return NULL;
  }
  channel c = {MPI_COMM_NULL, MPI_REQUEST_NULL};
  plan_transport transport = {0,          0,         &c,       sizeof c, all_gather,
                              all_to_all, broadcast, progress, release};
  atomic_fetch_add(&holders, 2); // the channel, and this call
  plan_group *group = NULL;
  if (duplicate(communicator, &c, &transport, err) == PLAN_OK)
    group = all_or_none(plan_group_new(&transport, err), communicator, err);
  else
    release(&c);
  let_go_of_mpi();
  return group;
}

// ---- The world ----

// Slurm numbers from here the steps that srun did not start: a batch script, or salloc's shell.
#define SLURM_SPECIAL_STEPS 0xFFFFFFF0LL

static long long setting(const char *name, long long otherwise) {
  const char *text = getenv(name);
  return text && *text ? strtoll(text, NULL, 10) : otherwise;
}

// 0 unless srun started this process.
static long long slurm_tasks(void) {
  long long step = setting("SLURM_STEP_ID", -1);
  if (step < 0 || step >= SLURM_SPECIAL_STEPS) return 0;
  return setting("SLURM_STEP_NUM_TASKS", setting("SLURM_NTASKS", 1));
}

// Without a launcher to talk to, MPI_Init starts a daemon that listens on the network, for nothing;
// or, under Slurm, ends the process. So does an MPI that lacks the PMI of srun, even for one task.
static bool has_launcher(void) {
  if (getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK")) return true;
  return getenv("PMI_RANK") && (slurm_tasks() != 1 || setting("PMI_SIZE", 1) > 1);
}

plan_group *plan_mpi_world(plan_error *err) {
  if (is_initialized()) return plan_mpi_group(MPI_COMM_WORLD, err);
  if (!has_launcher() && slurm_tasks() > 1) {
    fail(err, PLAN_UNAVAILABLE, "mpi_world",
         "srun started several tasks, but no PMI for MPI to connect them by: use srun --mpi=pmix, "
         "or mpirun");
    return NULL;
  }
  if (!has_launcher()) return plan_group_new(&(plan_transport){.size = 1}, err);
  if (CALL(err, MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}) != PLAN_OK)
    return NULL;
  initialized_here = true;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  return plan_mpi_group(MPI_COMM_WORLD, err);
}
