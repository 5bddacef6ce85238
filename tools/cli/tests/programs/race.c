// One allocation race. It prints whether the data was right.
//
//     race [--name THREAD_NAME] [--stay]      with --stay it runs until its input ends
#include <sys/prctl.h>

#include "common.h"

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "--name")) REQUIRE(prctl(PR_SET_NAME, argv[2]) == 0);
    start();
    tell(ends_right(begin_race()));
    if (!strcmp(argv[argc - 1], "--stay"))
        while (getchar() != EOF) {}
    return 0;
}
