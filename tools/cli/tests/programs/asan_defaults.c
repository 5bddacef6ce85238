// What CUDA programs that are built with AddressSanitizer commonly define.
const char *__asan_default_options(void) { return "protect_shadow_gap=0"; }
