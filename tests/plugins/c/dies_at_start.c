/* Preloaded, this kills the next process to start once the file `kill-next` exists. */
#include <signal.h>
#include <unistd.h>

__attribute__((constructor)) static void start(void) {
    if (unlink("kill-next") == 0) raise(SIGKILL);
}
