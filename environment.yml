# For Linux systems without Debian's packages:
#   conda env create -f environment.yml && conda activate planish
name: planish
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - binutils
  - cmake>=3.25
  - ninja
  - pkg-config
  - cli11
  - eigen>=3.4
  - fmt
  - libboost-devel
  - libcurl>=7.84
  - libhwy
  - libjpeg-turbo
  - libpng
  - libsndfile
  - soxr
  - libutf8proc
  - libzip
  - nlohmann_json
  - openmpi
  - openssl
  - pcre2
  - protozero
  - xxhash
  - zlib
  - zstd
  # Only for scripts/test.
  - ccache
  - doxygen
  - fish
  - gmock
  - gtest
  - python=3.11
  - rapidcheck
  - simde
  - zsh
  # Only for bench/micro.
  - benchmark
