set_property(TEST runtime.weights.packing runtime.weights.arenas APPEND PROPERTY LABELS threads)
