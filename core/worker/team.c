#include "core/worker/team.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/base/json.h"
#include "core/base/memory.h"
#include "core/device/device_list.h"
#include "core/device/discovery.h"

qd_team qd_team_form(const char *device_list) {
    qd_team team = {.devices = qd_device_list_split(device_list)};
    team.helpers = QD_NEW(pid_t, json_array_size(team.devices));
    pid_t worker = getpid();
    for (size_t i = 1; !team.member && i < json_array_size(team.devices); i++) {
        team.helpers[i] = fork();
        team.member = team.helpers[i] == 0 ? i : 0;
    }
    if (team.member && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != worker))
        _exit(1);
    return team;
}

const char *qd_team_device(const qd_team *team) {
    return json_string_value(json_array_get(team->devices, team->member));
}

static const json_t *model_of(const json_t *present, const json_t *id) {
    const json_t *device = qd_json_find(present, "id", json_string_value(id));
    return device ? json_object_get(device, "name") : json_null(); /* a share of the CPU */
}

bool qd_team_check_alike(const qd_team *team, qd_error *err) {
    if (!team->member)
        return true;
    json_auto_t *present = qd_devices_discover();
    return json_equal(model_of(present, json_array_get(team->devices, 0)),
                      model_of(present, json_array_get(team->devices, team->member))) ||
           qd_fail(err, QD_DEVICE, "It is not of the same model as the job's first device.");
}

void qd_team_disband(qd_team *team) {
    for (size_t i = 1; !team->member && i < json_array_size(team->devices); i++)
        if (team->helpers[i] > 0 && kill(team->helpers[i], SIGKILL) == 0)
            waitpid(team->helpers[i], NULL, 0);
    json_decref(team->devices);
    free(team->helpers);
}
