// NCCL's wait for its graphs or, with -DFRAMEWORK, a library that links to it. A communicator is the
// number of graphs that hold it.
#include <stdatomic.h>
#include <unistd.h>

int ncclCommDestroy(atomic_int *graphs);
int ncclAllReduce(void (*launch)(void), long, long, int, int, atomic_int *graphs, void *stream);
int ncclReduce(void (*launch)(void), long, long, int, int, int, atomic_int *graphs, void *stream);
int ncclSend(void (*launch)(void), long, int, int, atomic_int *graphs, void *stream);

#ifdef FRAMEWORK
// Each launches its kernel, and gives the sum of its numbers.
int collective(int which, void (*launch)(void), atomic_int *graphs, void *stream) {
    if (which == 0) return ncclAllReduce(launch, 1, 2, 3, 4, graphs, stream);
    return which == 1 ? ncclReduce(launch, 1, 2, 3, 1, 3, graphs, stream) : ncclSend(launch, 1, 4, 5, graphs, stream);
}

int destroy_process_group(atomic_int *graphs) { return ncclCommDestroy(graphs); }
#else
#ifndef RESULT
#define RESULT 7
#endif

static int await_graphs(atomic_int *graphs) {
    while (*graphs) usleep(1000);
    return RESULT;
}

int ncclCommDestroy(atomic_int *graphs) { return await_graphs(graphs); }

int ncclAllReduce(void (*launch)(void), long a, long b, int c, int d, atomic_int *graphs, void *stream) {
    launch();
    ++*graphs;
    return a + b + c + d;
}

int ncclReduce(void (*launch)(void), long a, long b, int c, int d, int e, atomic_int *graphs, void *stream) {
    launch();
    ++*graphs;
    return a + b + c + d + e;
}

int ncclSend(void (*launch)(void), long a, int b, int c, atomic_int *graphs, void *stream) {
    launch();
    ++*graphs;
    return a + b + c;
}

int ncclCommAbort(atomic_int *graphs) { return await_graphs(graphs); }
#endif
