// Trains with the exported step, and libgradplan_rt alone. It is valid C11 and C++17.
#include <gradplan.h>
#include <stdio.h>

// The header that comes with step.o declares the same.
PLAN_BEGIN_DECLS
extern const plan_exported step;
PLAN_END_DECLS

int main(void) {
  static const float x[] = {-1, 0, 1, 2}, y[] = {-2, 1, 4, 7};
  plan_feed feeds[] = {plan_feed_of("x", PLAN_F32, PLAN_SHAPE(4, 1), x),
                       plan_feed_of("y", PLAN_F32, PLAN_SHAPE(4, 1), y)};
  plan_error err;
  plan_t *plan = plan_from_export(&step, NULL, 0, NULL, &err);
  plan_state *state = plan ? plan_state_new_for_plan(plan, 1, &err) : NULL;
  bool failed = !state;
  for (int i = 0; i < 200 && !failed; i++) failed = plan_run(plan, state, feeds, 2, NULL, 0, &err);
  float slope = 0;
  if (failed || plan_state_read(state, "line.weight", PLAN_F32, PLAN_SHAPE(1, 1), &slope, &err))
    puts(err.message);
  plan_state_free(state);
  plan_free(plan);
  return slope > 2.999 && slope < 3.001 ? 0 : 1;
}
