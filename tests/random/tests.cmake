# The longest test starts first, so that it doesn't run alone at the end.
set_tests_properties(random.graphs PROPERTIES COST 100)
target_link_options(test_random_graphs PRIVATE LINKER:--wrap=steps_recompute)
