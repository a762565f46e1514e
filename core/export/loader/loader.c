#include "core/export/loader/loader.h"

const unsigned char qd_loader_source[] = {
#include "quantd_loader.py.inc"
};
const size_t qd_loader_size = sizeof qd_loader_source;
