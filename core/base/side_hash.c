#include "core/base/side_hash.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/param.h>

#include "core/base/memory.h"

enum { SLOTS = 4, SLOT_BYTES = 256 << 10, IN_PLACE_BYTES = 1 << 20 };

typedef struct {
    size_t size; /* a slot that is handed over less than full is the last */
    char bytes[SLOT_BYTES];
} slot;

struct qd_side_hasher {
    qd_hasher *hasher;
    size_t hashed_in_place;
    slot *ring; /* NULL without a thread */
    size_t filling;
    sem_t full, empty; /* the slot being filled counts as neither */
    pthread_t thread;
};

static void await(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) /* a signal interrupted it */
        continue;
}

static void *hash_slots(void *argument) {
    qd_side_hasher *self = argument;
    for (size_t next = 0;; next = (next + 1) % SLOTS) {
        await(&self->full);
        slot *taken = &self->ring[next];
        qd_hasher_add(self->hasher, taken->bytes, taken->size);
        if (taken->size < SLOT_BYTES)
            return NULL;
        taken->size = 0;
        sem_post(&self->empty);
    }
}

qd_side_hasher *qd_side_hasher_new(void) {
    qd_side_hasher *self = QD_NEW(qd_side_hasher, 1);
    self->hasher = qd_hasher_new();
    sem_init(&self->full, 0, 0);
    sem_init(&self->empty, 0, SLOTS - 1);
    return self;
}

/* If no thread can be had, hashing goes on in place for a while. */
static void start_thread(qd_side_hasher *self) {
    self->hashed_in_place = 0;
    self->ring = QD_NEW(slot, SLOTS);
    if (pthread_create(&self->thread, NULL, hash_slots, self) != 0) {
        free(self->ring);
        self->ring = NULL;
    }
}

void qd_side_hasher_add(qd_side_hasher *self, const void *bytes, size_t size) {
    if (!self->ring) {
        qd_hasher_add(self->hasher, bytes, size);
        self->hashed_in_place += size;
        if (self->hashed_in_place >= IN_PLACE_BYTES)
            start_thread(self);
        return;
    }
    for (size_t done = 0; done < size;) {
        slot *open = &self->ring[self->filling];
        size_t piece = MIN(size - done, SLOT_BYTES - open->size);
        memcpy(open->bytes + open->size, (const char *)bytes + done, piece);
        open->size += piece;
        done += piece;
        if (open->size == SLOT_BYTES) {
            sem_post(&self->full);
            await(&self->empty);
            self->filling = (self->filling + 1) % SLOTS;
        }
    }
}

qd_digest qd_side_hasher_finish(qd_side_hasher *self) {
    if (self->ring) {
        sem_post(&self->full);
        pthread_join(self->thread, NULL);
    }
    qd_digest digest = qd_hasher_finish(self->hasher);
    sem_destroy(&self->full);
    sem_destroy(&self->empty);
    free(self->ring);
    free(self);
    return digest;
}
