#include "ir/base/float_mode.h"
