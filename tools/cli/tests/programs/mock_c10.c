// PyTorch's libc10.so, as far as the shim stands in for it.
#include <stddef.h>

int reports;

void report(void *, long, size_t, size_t, short) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

void report(void *block, long bytes, size_t in_use, size_t reserved, short device) { reports++; }

// As the CUDA allocator does, for device 0.
void tell_profiler(void *block, long bytes) { report(block, bytes, 0, 0, 1); }
