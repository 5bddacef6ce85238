// A program that stays. Each line of its input is a command, and gets "done N" once it has been done.
//
//     race        one allocation race
//     replay N    N replays of a graph, each awaited and checked
//     busy        the same until the next line comes, with a pause after each
#include <poll.h>
#include <unistd.h>

#include "common.h"

static CUstream stream;
static CUgraphExec exec;
static CUdeviceptr target;

static void replay(void) {
    unsigned words[WORDS];
    CHECK(cuMemsetD32Async(target, 0, WORDS, stream));
    CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuStreamSynchronize(stream));
    CHECK(cuMemcpyDtoH_v2(words, target, BYTES));
    REQUIRE(words[0] == PATTERN && words[WORDS - 1] == PATTERN);
}

int main(void) {
    char line[64];
    setvbuf(stdin, NULL, _IONBF, 0);
    start();
    stream = new_stream(CU_STREAM_NON_BLOCKING), target = filled(0);
    exec = instantiate(graph_of(&COPY_KERNEL(source, target)));
    for (int done = 0, count; printf("done %d\n", done), fflush(stdout), fgets(line, sizeof line, stdin); done++) {
        if (sscanf(line, "replay %d", &count) == 1) {
            while (count--) replay();
        } else if (!strcmp(line, "busy\n")) {
            do replay(); while (!poll(&(struct pollfd){.events = POLLIN}, 1, 50));
        } else {
            REQUIRE(!strcmp(line, "race\n"));
            tell(ends_right(begin_race()));
        }
    }
    return 0;
}
