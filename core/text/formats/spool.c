#include "core/text/formats/spool.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "core/base/memory.h"

FILE *qd_spool_open(const char *beside, qd_error *err) {
    QD_AUTOFREE char *folder = qd_format("%.*s.", (int)(qd_path_name(beside) - beside), beside);
    int file = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    FILE *spool = file < 0 ? tmpfile() : fdopen(file, "w+");
    if (!spool)
        qd_error_set_errno(err, "Cannot make a working file for the corpus");
    return spool;
}

bool qd_spool_add(FILE *spool, const void *bytes, size_t size, qd_error *err) {
    return fwrite(bytes, 1, size, spool) == size ||
           qd_fail_errno(err, "Cannot write a working copy of the corpus");
}

bool qd_spool_map(FILE *spool, qd_mapping *mapping, qd_error *err) {
    if (fflush(spool))
        return qd_fail_errno(err, "Cannot write a working copy of the corpus");
    size_t size = (size_t)ftello(spool);
    const void *bytes = size ? mmap(NULL, size, PROT_READ, MAP_SHARED, fileno(spool), 0) : "";
    if (bytes == MAP_FAILED)
        return qd_fail_errno(err, "Cannot read the working copy of the corpus");
    qd_mapping_close(mapping);
    *mapping = (qd_mapping){bytes, size};
    return true;
}

void qd_spool_close(FILE *spool) {
    if (spool)
        fclose(spool);
}
