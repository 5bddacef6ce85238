// Asks for a version of a hooked call that no table has, and calls it.
#include "common.h"

int main(void) {
    CUresult (*newer)(void);
    start();
    CHECK(cuGetProcAddress_v2("cuGraphLaunch", (void **)&newer, 99000, 0, NULL));
    REQUIRE(newer() == 4242);
    tell(ends_right(begin_race()));
    return 0;
}
