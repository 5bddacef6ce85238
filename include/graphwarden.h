/* Tells graphwarden's shim what the CUDA driver cannot see. docs/reference/python.md has the details.
 *
 * The functions are weak: link against nothing, and call one only if it is not null, which it is
 * unless the shim is preloaded. Any thread may call them. Before cuInit they do nothing.
 */
#ifndef GRAPHWARDEN_H
#define GRAPHWARDEN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An allocator has handed out a block of memory that it got from CUDA. `bytes` is 0 if not known. */
__attribute__((weak)) void graphwarden_block_allocated(const void *block, size_t bytes);

/* The same, with the CUstream or cudaStream_t that the block is for (null is the legacy default stream),
 * which tells whether it belongs to a capture. `pool` is 0, or any other number for a pool that is kept
 * for graphs. */
__attribute__((weak)) void graphwarden_block_allocated_on(const void *block, size_t bytes, void *stream,
                                                          unsigned long long pool);

/* It has taken the block back, and may give the memory to anyone. */
__attribute__((weak)) void graphwarden_block_freed(const void *block);

/* The block is from a pool that is kept for graphs, so no graph is stale for it once it is freed.
 * Say so at any time before the free, or instead of it. */
__attribute__((weak)) void graphwarden_block_retained(const void *block);

/* Follows PyTorch's allocators even under GRAPHWARDEN_ALLOCATORS=off. This one works before cuInit too. */
__attribute__((weak)) void graphwarden_follow_pytorch(void);

/* Names the key of a CUstream or cudaStream_t in reports. Null is the legacy default stream.
 * Names are UTF-8, and are cut at 128 bytes. */
__attribute__((weak)) void graphwarden_name_key(void *stream, const char *name);

/* Names the step that the stream's next launch is part of. Reports show it with that step's variant. */
__attribute__((weak)) void graphwarden_name_step(void *stream, const char *name);

#ifdef __cplusplus
}
#endif

#endif
