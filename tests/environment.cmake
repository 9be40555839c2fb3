# CTest reads this first, and every test inherits it: none may use the user's own cache.
set(ENV{GRADPLAN_CACHE} off)
