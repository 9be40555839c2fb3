set(libraries gradplan_llm Threads::Threads)
set(built ${GRADPLAN_HAS_LLM})
set(tested OFF) # tests/examples runs it on tiny random weights
