// The benchmarks' two kernels, which do nothing.

#pragma once

// The larger takes one struct, of the size that cuBLAS passes.
enum { ARGUMENTS = 8, LARGE_BYTES = 1720 };

// Three const pointers, one that is written, and four integers. A mangled name, as most kernels
// have, gives the shim writes to follow.
#define KERNEL_NAME "_Z7nothingPKfS0_S0_Pfmmmm"
#define LARGE_KERNEL_NAME "large"

#define PTX                                                                   \
    ".version 8.0\n.target sm_70\n.address_size 64\n"                         \
    ".visible .entry " KERNEL_NAME "(\n"                                      \
    "  .param .u64 a,\n  .param .u64 b,\n  .param .u64 c,\n  .param .u64 d,\n" \
    "  .param .u64 e,\n  .param .u64 f,\n  .param .u64 g,\n  .param .u64 h\n"  \
    ")\n{\n  ret;\n}\n"                                                       \
    ".visible .entry " LARGE_KERNEL_NAME "(\n"                                \
    "  .param .align 8 .b8 all[1720]\n"                                       \
    ")\n{\n  ret;\n}\n"
