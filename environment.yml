# Builds starmoe without root. docs/install.md has the commands.
name: starmoe
channels: [conda-forge]
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake
  - ninja
  - pip  # To fetch Apache Arrow.
  - bzip2
  - cli11
  - eigen
  - fmt
  - giflib
  - libabseil
  - libarchive
  - libcurl
  - libexif
  - libhwy
  - libjpeg-turbo
  - liblzma-devel
  - libpng
  - libsentencepiece
  - libtiff
  - libutf8proc
  - libwebp-base
  - nlohmann_json
  - openssl
  - pcre2
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
  # These must share the program's OpenMP threads.
  - libopenblas=*=*openmp*
  - openblas
  - onednn=*=*omp*
