#include "core/base/claim.h"

#include <errno.h>
#include <fcntl.h>

int qd_claims_open(const char *path) {
    return open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
}

/* A claim is a lock on one byte. */
static int lock(int claims, int command, short type, int64_t piece) {
    return fcntl(claims, command, &(struct flock){.l_type = type, .l_start = piece, .l_len = 1});
}

bool qd_claim_try(int claims, int64_t piece) {
    return lock(claims, F_OFD_SETLK, F_WRLCK, piece) == 0 || errno != EAGAIN;
}

void qd_claim_wait(int claims, int64_t piece) {
    lock(claims, F_OFD_SETLKW, F_WRLCK, piece);
}

void qd_claim_release(int claims, int64_t piece) {
    lock(claims, F_OFD_SETLK, F_UNLCK, piece);
}
