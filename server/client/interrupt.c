#include "server/client/interrupt.h"

#include <signal.h>
#include <stddef.h>

static volatile sig_atomic_t interrupted;

static void note(int number) {
    (void)number;
    interrupted = 1;
}

void qd_interrupt_catch(void) {
    struct sigaction action = {.sa_handler = note, .sa_flags = SA_RESETHAND};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool qd_interrupted(void) {
    return interrupted;
}

bool qd_interrupt_check(qd_error *err) {
    return !interrupted ||
           qd_fail(err, QD_INTERNAL, "Interrupted. Run the same command to go on from here.");
}
