/* Planning what a job fetches and sends, which the daemon does and no worker. */
#pragma once

#include "core/plan/planner.h"

/* The plan's "urls". In the options, each loses whatever part of it may be secret. */
json_t *qd_plan_urls(qd_planner *p);
bool qd_plan_names_sources(const json_t *urls);
/* Looks up the inputs that are not sources. */
bool qd_plan_check_names(qd_planner *p);
/* The same for evaluation.tasks, which may hold no URL. */
bool qd_plan_check_tasks(qd_planner *p);
bool qd_plan_import(qd_planner *p);
bool qd_plan_publish(qd_planner *p);
