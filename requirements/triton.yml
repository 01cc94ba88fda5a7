# Triton's own environment. `start_triton` builds it on first use, and adds triton.txt.
name: servinglab-triton
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - uv
  - numpy=1.26  # With NumPy 2 this Triton silently returns empty tensors.
  - packaging
  - pytorch=2.13.0=cpu*
  - sysroot_linux-64=2.39  # perf_analyzer needs a newer glibc than many systems have.
