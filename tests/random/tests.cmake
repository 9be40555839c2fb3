# The longest test starts first, so that it doesn't run alone at the end.
set_tests_properties(random.graphs PROPERTIES COST 100)
