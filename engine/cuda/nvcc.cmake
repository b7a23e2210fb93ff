# Lets the folder that includes this compile .cu files with nvcc.
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # The first to know this flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # Targets name it themselves.

string(APPEND CMAKE_CUDA_FLAGS " -Xptxas=--warn-on-spills,--warn-on-local-memory-usage")
if(STARMOE_WERROR)
  string(APPEND CMAKE_CUDA_FLAGS " -Werror=all-warnings")
endif()
