// Takes a title in the way of `setproctitle`, by writing over its command line.
//
//     titled before|after|twice [ARGUMENT...]      before or after cuInit, with the title in $TITLE
#include "common.h"

static char *area;
static size_t area_bytes;

static void set_title(const char *title) {
    memset(area, 0, area_bytes);
    snprintf(area, area_bytes, "%s", title);
}

int main(int argc, char **argv) {
    REQUIRE(argc >= 2);
    char *when = strdup(argv[1]), *title = getenv("TITLE");
    area = argv[0];
    area_bytes = strchr(argv[argc - 1], 0) + 1 - area;
    if (!strcmp(when, "before")) set_title(title);
    if (!strcmp(when, "twice")) set_title("starting");
    start();
    set_title(title);
    tell(ends_right(begin_race()));
    return 0;
}
