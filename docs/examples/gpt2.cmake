set(libraries Threads::Threads)
set(tested OFF) # tests/examples runs it on tiny random weights
