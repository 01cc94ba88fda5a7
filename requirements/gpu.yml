# What the gpu profile adds to environment.yml. vLLM compiles its Triton and Inductor kernels on
# first use, and a machine that has only a driver has no compiler.
name: servinglab-gpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28  # What it compiles must load on every system that we support.
