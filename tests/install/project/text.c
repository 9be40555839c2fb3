// Links the component for language models. It is valid C11 and C++17.
#include <gradplan_tokenizer.h>

int main(void) {
  plan_error err;
  return plan_tokenizer_open("no-such.gguf", &err) || err.code != PLAN_IO_ERROR;
}
