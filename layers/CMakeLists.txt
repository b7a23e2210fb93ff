starmoe_library(starmoe_layers blocks models hf)
target_link_libraries(starmoe_layers PUBLIC starmoe_routing
  PRIVATE CURL::libcurl OpenSSL::Crypto LibArchive::LibArchive)
target_precompile_headers(starmoe_layers REUSE_FROM starmoe_base)
