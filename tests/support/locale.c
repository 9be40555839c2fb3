// A locale with a decimal comma. It is built here, since few machines have one installed.
#include "tests/support/support.h"

#include <locale.h>
#include <stdlib.h>

void test_use_decimal_comma(void) {
  const char *command =
      test_printf("localedef -i de_DE -f ISO-8859-1 '%s'", test_temp_path("comma"));
  ck_assert_msg(system(command) == 0, "cannot run: %s", command); // NOLINT(cert-env33-c)
  setenv("LOCPATH", test_temp_path(""), 1);
  ck_assert_ptr_nonnull(setlocale(LC_NUMERIC, "comma"));
  ck_assert_str_eq(test_printf("%.1f", 0.5), "0,5");
}
