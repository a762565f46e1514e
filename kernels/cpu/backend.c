#include "kernels/backend.h"

const qd_ops qd_backend = {.version = QD_BACKEND_VERSION, .work_type = QD_F32};
