// Starts a program with no variable but LD_LIBRARY_PATH, in the way that it is told. Built as a
// static program, it is one that the shim cannot see into.
//
//     launcher execv|execl|execle|execlp|fork|posix_spawn|system|popen|keep PROGRAM      `keep` clears nothing
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char folders[4096], *way = argv[1], *program = argv[2], **line = argv + 2;
    snprintf(folders, sizeof folders, "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH"));
    char *variables[] = {folders, NULL};
    int status = 1;
    pid_t child;
    if (!strcmp(way, "keep")) return execv(program, line);
    if (!strcmp(way, "execle")) return execle(program, program, NULL, variables);
    if (!strcmp(way, "posix_spawn"))
        return posix_spawn(&child, program, NULL, NULL, line, variables) || wait(&status) < 0 || status;
    environ = variables;
    if (!strcmp(way, "system")) return system(program) != 0;
    if (!strcmp(way, "popen")) return pclose(popen(program, "w")) != 0;
    if (!strcmp(way, "execl")) return execl(program, program, NULL);
    if (!strcmp(way, "execlp")) return execlp(program, program, NULL);
    if (!strcmp(way, "fork") && fork()) return wait(&status) < 0 || status;
    return execv(program, line);
}
