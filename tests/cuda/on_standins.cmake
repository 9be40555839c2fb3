# The rest of the tests again, with PLAN_CUDA on the stand-ins as their backend.

# on_standins(NAME [SLOW] [ENV VARIABLE=VALUE...] [COMMAND ...]) adds the test on_cuda.NAME, which by
# default is the program of the test NAME with PLAN_CUDA as its only backend.
function(on_standins name)
  cmake_parse_arguments(PARSE_ARGV 1 arg SLOW "" "ENV;COMMAND")
  if(NOT arg_COMMAND)
    get_test_property(${name} DISABLED disabled)
    if(disabled)
      return()
    endif()
    string(MAKE_C_IDENTIFIER "test_${name}" arg_COMMAND)
  endif()
  add_test(NAME on_cuda.${name} COMMAND ${arg_COMMAND})
  set_tests_properties(on_cuda.${name} PROPERTIES
    ENVIRONMENT "${standin_environment};TEST_CUDA=1;GRADPLAN_CACHE=off;${arg_ENV}")
  if(arg_SLOW)
    set_tests_properties(on_cuda.${name} PROPERTIES LABELS slow)
  endif()
endfunction()

foreach(name
    bench.cases codegen.bytes frontend.nn.mixed_precision
    codegen.attention codegen.contraction codegen.maths codegen.nest codegen.placement
    codegen.sorting codegen.special numerics.fourier numerics.indexing numerics.linalg numerics.order
    embedding.settings embedding.timeline memory.limit memory.running
    runtime.weights.borrowing runtime.weights.packing
    frontend.cli.command frontend.formats.checkpoints frontend.formats.text
    frontend.nn.cache frontend.nn.layers frontend.nn.optimizers frontend.ops.ops frontend.ops.random
    frontend.ops.separable passes.memory passes.recurrent
    frontend.onnx.frozen frontend.onnx.model passes.finite passes.settle passes.stacks random.saved
    frontend.onnx.import frontend.onnx.ops frontend.onnx.stages frontend.run frontend.state
    frontend.transforms.compose frontend.transforms.control frontend.transforms.custom
    frontend.transforms.grad frontend.transforms.programs frontend.transforms.tracer
    numerics.edges numerics.finite_differences numerics.gradients numerics.integers
    numerics.narrow_floats numerics.plans numerics.values
    passes.buffers passes.fusion passes.in_place passes.small passes.growth passes.patterns
    passes.transforms.raising random.loops frontend.transforms.bounded_while)
  on_standins(${name})
endforeach()
on_standins(frontend.onnx.nodes SLOW)
if(TEST on_cuda.frontend.onnx.nodes)
  set_tests_properties(on_cuda.frontend.onnx.nodes PROPERTIES FIXTURES_REQUIRED onnx_cases)
endif()
on_standins(codegen.blocks ENV STANDIN_MULTIPROCESSORS=1) # so that warps take several rows
on_standins(random.graphs ENV GRADPLAN_SEEDS=30)
on_standins(check COMMAND gradplan_cli check --backend cuda)

# Other graphs, on a small device, whose grids and tiles differ. Then the other compiler, which traps
# on undefined arithmetic, and the other orders.
on_standins(random.more_graphs SLOW COMMAND test_random_graphs
            ENV GRADPLAN_FIRST_SEED=30 GRADPLAN_SEEDS=250 STANDIN_ARCH=75 STANDIN_MULTIPROCESSORS=2)
on_standins(check_optimized SLOW COMMAND gradplan_cli check --backend cuda --only .f32
            ENV STANDIN_OPTIMIZE=1 STANDIN_O0=1 STANDIN_ARCH=90)
foreach(order forward reverse)
  on_standins(check_${order} SLOW COMMAND gradplan_cli check --backend cuda ENV STANDIN_ORDER=${order})
endforeach()

# No barrier is missing, and none could be.
foreach(name attention contraction tensor_cores)
  on_standins(barriers_of_${name} SLOW ENV STANDIN_BARRIERS=1
              COMMAND env -u TEST_CUDA $<TARGET_FILE:test_codegen_cuda_${name}>)
endforeach()
on_standins(barriers SLOW COMMAND gradplan_cli check --backend cuda --only .f32 ENV STANDIN_BARRIERS=1)
set_tests_properties(on_cuda.barriers PROPERTIES FAIL_REGULAR_EXPRESSION "is idle")

# What NVIDIA's compiler makes of the kernels. It looks for its built-ins on the path.
set(through_ptx STANDIN_PTX=1 ${standin_environment}:${GRADPLAN_CUDA_LIBRARIES})
foreach(dtype f16 f32) # the first takes bf16 too
  on_standins(check_ptx_${dtype} SLOW COMMAND gradplan_cli check --backend cuda --only ${dtype}
              ENV ${through_ptx})
endforeach()
on_standins(tensor_cores_ptx SLOW COMMAND env -u TEST_CUDA $<TARGET_FILE:test_codegen_cuda_tensor_cores>
            ENV ${through_ptx} GRADPLAN_SEEDS=6)
on_standins(edges_ptx SLOW COMMAND test_numerics_edges ENV ${through_ptx} STANDIN_ARCH=90)
on_standins(maths_ptx SLOW COMMAND test_codegen_maths ENV ${through_ptx} STANDIN_ARCH=120)

# The very kernels that the benchmarks would run on an H100.
if(TARGET gradplan-bench)
  on_standins(full_size SLOW ENV STANDIN_ARCH=90 STANDIN_MULTIPROCESSORS=132
              COMMAND gradplan-bench run -B cuda --no-timing -v -b pattern hot model/mlp-step
                      model/cnn-step model/block-step model/resnet18)
endif()

on_standins(frontend.llm.generate)
if(TEST frontend.python.llm.command)
  on_standins(frontend.python.llm.command SLOW ENV PYTHONPATH=${PROJECT_BINARY_DIR}/python COMMAND
    ${GRADPLAN_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/frontend/python/llm/test_command.py -k batch)
endif()

# PyTorch brings the real NVRTC and cuBLAS, so here the stand-ins go by the names of CUDA 12's.
if(TEST frontend.python.gpu.slow)
  file(MAKE_DIRECTORY ${standin_folder}/12)
  foreach(name nvrtc cublas)
    file(CREATE_LINK ../lib${name}.so ${standin_folder}/12/lib${name}.so.12 SYMBOLIC)
  endforeach()
  add_dependencies(test_frontend_python_gpu_slow standins)
  set_property(TEST frontend.python.gpu.slow APPEND PROPERTY ENVIRONMENT
               STANDINS=${standin_folder} LD_LIBRARY_PATH=${standin_folder}/12)
endif()
