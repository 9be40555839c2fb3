// A plug-in that trains a model. It is built against the shared library, and against the static.
#include "tests/embedding/model.h"

// With `forget`, the plan is never freed, so the library's workers are still there at unloading.
__attribute__((visibility("default"))) float plugin_train(bool forget);

float plugin_train(bool forget) {
  return forget ? model_train(model_lower(true, 3)) : model_lower_and_train(3);
}
