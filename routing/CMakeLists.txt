starmoe_library(starmoe_routing core geometry routers)
target_link_libraries(starmoe_routing PUBLIC starmoe_engine Eigen3::Eigen ${openblas_LIBRARY})
# Eigen's own matmuls would use only the instructions of the oldest x86.
target_compile_definitions(starmoe_routing PUBLIC EIGEN_DONT_PARALLELIZE EIGEN_USE_BLAS)
target_precompile_headers(starmoe_routing REUSE_FROM starmoe_base)
