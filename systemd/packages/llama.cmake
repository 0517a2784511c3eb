# llama-cpp-python forces this on and never loads the library, which is much of the compiling and has an HTTP client.
# A plain variable hides the forced one. `make llama-wheel` has CMake read this file after each `project()`.
set(LLAMA_BUILD_COMMON OFF)
