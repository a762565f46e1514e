/* How fast a device and its host do each kind of work. */
#pragma once

#include "core/device/device.h"

typedef struct {
    qd_price prices[QD_TASKS];
    double open_seconds, file_seconds; /* to open the device; to write a small file durably */
    double write_seconds, hash_seconds, parse_seconds; /* per byte; the last is for JSON */
    double touch_seconds; /* per byte of host memory, on its first use */
    int64_t idle_bytes;   /* of host memory, for code and workspace */
    int64_t device_bytes; /* as qd_device gives these two */
    qd_type work;
    bool on_host; /* the device's memory is the host's */
} qd_rates;

/* Reads them from `folder`, or else opens the device, measures for a second or two and saves them.
 * They hold for this program, on these processors, until the machine restarts. `exact` is
 * qd_device's. The device "remote" is a cluster's GPU, whose rates are assumed. */
bool qd_rates_obtain(qd_rates *rates, const char *folder, const char *device, bool exact,
                     qd_error *err);

/* As much of that device's back end as qd_count_start needs. Opens no device. */
qd_ops qd_rates_back_end(const qd_rates *rates, bool exact);
