starmoe_library(starmoe_data core tokenizers tables text zero_shot labelled glue synthetic vision)
target_link_libraries(starmoe_data
  PUBLIC starmoe_engine Threads::Threads
  PRIVATE ZLIB::ZLIB external::zstd LibLZMA::LibLZMA BZip2::BZip2
          nlohmann_json::nlohmann_json absl::strings
          absl::flat_hash_map JPEG::JPEG PNG::PNG
          GIF::GIF TIFF::TIFF external::webpdemux external::webp external::exif
          external::sentencepiece_train external::sentencepiece external::pcre2-8 external::utf8proc)
target_link_libraries(starmoe_data PRIVATE ${CMAKE_DL_LIBS})
target_precompile_headers(starmoe_data REUSE_FROM starmoe_base)

add_subdirectory(parquet)
