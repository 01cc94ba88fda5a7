"""Builds Triton's C launcher, and a kernel for each compute capability given."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import CudaUtils


@triton.jit
def square(matrix, SIZE: tl.constexpr):
    places = matrix + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    values = tl.load(places)
    tl.store(places, tl.dot(values, values).to(tl.float16))


CudaUtils()
print("launcher")
for capability in sys.argv[1:]:
    source = triton.compiler.ASTSource(
        square, {"matrix": "*fp16", "SIZE": "constexpr"}, {"SIZE": 16}
    )
    assert triton.compile(source, GPUTarget("cuda", int(capability), 32)).asm["cubin"]
    print(capability)
