// Runs a CPU kernel's integer arithmetic alone, with arbitrary values for whatever is loaded. Its
// users walk the statements, and choose which turns to take.
#ifndef CODEGEN_KIR_DRY_RUN_H
#define CODEGEN_KIR_DRY_RUN_H

#include "codegen/kir/kir.h"

typedef struct dry_run {
  const kir_function *k;
  int64_t **lanes; // by id: the current values of an integer or a bool
  uint64_t noise;
} dry_run;

dry_run dry_run_of(const kir_function *k);
void dry_set_turn(dry_run *w, const kir_value *loop, int64_t turn);
// Returns false for a float or a statement, which have no value here.
bool dry_compute(dry_run *w, const kir_value *v);

int64_t dry_lane(const dry_run *w, const kir_value *v, int lane);
int64_t dry_index(const dry_run *w, const kir_index *index, int lane);
uint64_t dry_draw(dry_run *w);

#endif
