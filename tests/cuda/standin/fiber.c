// Stacks that take turns on one thread. swapcontext makes a system call at every switch, so x86-64
// has a few instructions instead.
#include "tests/cuda/standin/driver.h"

#ifdef __x86_64__

#define SAVED_REGISTERS 6

__asm__(".text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        "fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov %rsi, %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax\n"
        "  jmp *%rax\n");

fiber fiber_make(char *stack, void (*start)(void)) {
  void (**top)(void) = (void (**)(void))(stack + FIBER_STACK_BYTES);
  top[-1] = NULL; // where `start` would return to
  top[-2] = start;
  return (fiber){top - 2 - SAVED_REGISTERS};
}

#else

#include <ucontext.h>

fiber fiber_make(char *stack, void (*start)(void)) {
  ucontext_t *context = (ucontext_t *)(stack + FIBER_STACK_BYTES) - 1;
  getcontext(context);
  context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = FIBER_STACK_BYTES - sizeof *context};
  makecontext(context, start, 0);
  return (fiber){context};
}

void fiber_switch(fiber *from, fiber to) {
  ucontext_t here;
  from->saved = &here;
  swapcontext(&here, to.saved);
}

#endif
