// Has the same fault in each function that is named. Built with -DEDITED, its lines and offsets move.
//
//     sites race|capture load|save...
#include "common.h"

#ifdef EDITED
#line 500
void added_function(void) { puts("It moves the others."); }
#endif

static bool is_race;

static void fault(void) {
    if (is_race) {
        ends_right(begin_race());
        return;
    }
    CUgraph graph;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE(cuStreamSynchronize(stream) == CAPTURE_UNSUPPORTED);
    REQUIRE(cuStreamEndCapture(stream, &graph) == CAPTURE_INVALIDATED);
}

static void load(void) { fault(); }

static void save(void) { fault(); }

int main(int argc, char **argv) {
    REQUIRE(argc > 2);
    is_race = !strcmp(argv[1], "race");
    start();
    for (int i = 2; i < argc; i++) (strcmp(argv[i], "load") ? save : load)();
}
