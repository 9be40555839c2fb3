// What a compiled unit and the stand-in driver know of each other. Kernels include it too, so it
// includes nothing.
#ifndef TESTS_CUDA_STANDIN_MACHINE_H
#define TESTS_CUDA_STANDIN_MACHINE_H

#define SHIM_WARP 32
#define SHIM_MAX_THREADS 1024
#define SHIM_MAX_PARAMETERS 512 // 4 KiB of pointers

typedef struct shim_index {
  unsigned x, y, z;
} shim_index;

// Where the threads of a warp meet.
typedef enum shim_meeting {
  SHIM_SYNC,
  SHIM_SHUFFLE,
  SHIM_BALLOT,
  // All 32 must come to these, whose value is the address of a shim_fragments.
  SHIM_MATRICES,
  SHIM_TRANSPOSES,
  SHIM_MULTIPLY_F16,
  SHIM_MULTIPLY_BF16,
  SHIM_MULTIPLY_TF32
} shim_meeting;

// A thread's registers for mma; or for ldmatrix, the row that it names, with the results in `a`.
typedef struct shim_fragments {
  float sums[4];
  unsigned a[4], b[2];
  const void *row;
} shim_fragments;

// What the running thread sees.
typedef struct shim_machine {
  shim_index thread, block, threads, blocks;
  unsigned lane, barriers;   // the second grows with each that a block passes
  unsigned long long launch; // counts from 1
  void *shared;
  const char *stack, *stack_end;
  void (*barrier)(int line);
  // A shuffle gives the `value` of lane `source`; a ballot, a bit for each `value` that is not 0.
  unsigned long long (*meet)(shim_meeting meeting, unsigned mask, unsigned long long value,
                             unsigned source, int line);
  // cp.async: `given` of the bytes come from `from`, and the rest are zeros.
  void (*start_copy)(void *to, const void *from, int bytes, int given);
  void (*commit_copies)(void);
  void (*await_copies)(int pending);
  void (*misaligned)(unsigned long bytes);
  void *(*touch)(const void *at, unsigned long bytes, int writes); // shared memory. Returns `at`
  void (*race)(int in_shared_memory);
} shim_machine;

// A unit exports `shim_kernels`, an array of these that ends in one without a name.
typedef struct shim_kernel {
  const char *name;
  void (*call)(void **arguments);
  // A letter for each: 'w' if it is restricted and may be written, 'r' if restricted and const.
  const char *parameters;
  int most_threads;
} shim_kernel;

// A stand-in cubin is this, followed by a shared object.
#define SHIM_MAGIC "stand-in cubin"
typedef struct shim_binary {
  char magic[16];
  long architecture, bytes;
} shim_binary;

#endif
