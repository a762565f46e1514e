#include "server/executors/slurm_flags.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#include "core/base/memory.h"

/* The least time that is worth a start. Slurm may then fit the job under a partition's limit. */
enum { LEAST_MINUTES = 60 };

typedef enum { MEMORY, TIME, GRES, GPUS, REQUEUE, UNUSABLE } family;

static const struct {
    family family;
    const char *flag, *variable, *letter;
} options[] = {
    {MEMORY, "--mem", "SBATCH_MEM_PER_NODE"},
    {MEMORY, "--mem-per-cpu", "SBATCH_MEM_PER_CPU"},
    {MEMORY, "--mem-per-gpu", "SBATCH_MEM_PER_GPU"},
    {TIME, "--time", "SBATCH_TIMELIMIT", "-t"},
    {TIME, "--time-min"},
    {GRES, "--gres", "SBATCH_GRES"},
    {GPUS, "--gpus", "SBATCH_GPUS", "-G"},
    {GPUS, "--gpus-per-node", "SBATCH_GPUS_PER_NODE"},
    {GPUS, "--gpus-per-socket", "SBATCH_GPUS_PER_SOCKET"},
    {GPUS, "--gpus-per-task", "SBATCH_GPUS_PER_TASK"},
    {REQUEUE, "--no-requeue", "SBATCH_NO_REQUEUE"},
    {UNUSABLE, "--array", NULL, "-a"},
    {UNUSABLE, "--test-only"},
    {UNUSABLE, "--wait", NULL, "-W"},
};

/* Splits a directive as sbatch does: quotes and backslashes join, and # starts a comment. */
static void add_words(json_t *words, const char *at) {
    QD_AUTOFREE char *word = QD_NEW(char, strlen(at) + 1);
    while (*(at += strspn(at, " \t")) && *at != '#') {
        size_t size = 0;
        for (char quote = 0; *at && (quote || !strchr(" \t#", *at)); at++) {
            if (*at == '\\' && at[1])
                word[size++] = *++at;
            else if (quote && *at == quote)
                quote = 0;
            else if (!quote && strchr("\"'", *at))
                quote = *at;
            else
                word[size++] = *at;
        }
        json_array_append_new(words, json_stringn_nocheck(word, size));
    }
}

/* sbatch stops looking for directives at the first command. */
static json_t *directives_of(const char *script) {
    static const char mark[] = "#SBATCH";
    QD_AUTOFREE char *copy = qd_format("%s", script);
    json_t *words = json_array();
    for (char *rest = copy, *line;
         (line = strsep(&rest, "\n")) && strchr("#", line[strspn(line, " \t")]);)
        if (strncmp(line, mark, strlen(mark)) == 0)
            add_words(words, line + strlen(mark));
    return words;
}

/* What the site gives an option, or NULL. The environment wins, and then the last directive. */
static const char *chosen_value(const json_t *words, size_t option) {
    const char *flag = options[option].flag, *letter = options[option].letter, *value = NULL;
    size_t length = strlen(flag);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i)),
                   *next = json_string_value(json_array_get(words, i + 1)) ?: "";
        if (strncmp(word, flag, length) == 0 && strchr("=", word[length]))
            value = word[length] ? word + length + 1 : next;
        else if (letter && strncmp(word, letter, 2) == 0)
            value = word[2] ? word + 2 : next;
    }
    const char *inherited = options[option].variable ? getenv(options[option].variable) : NULL;
    return inherited ? inherited : value;
}

/* The flag by which the site sets something of that family, or NULL. */
static const char *chosen_flag(const json_t *words, family wanted) {
    for (size_t i = 0; i < QD_COUNT(options); i++)
        if (options[i].family == wanted && chosen_value(words, i))
            return options[i].flag;
    return NULL;
}

bool qd_slurm_check_directives(const char *script, qd_error *err) {
    json_auto_t *words = directives_of(script);
    const char *flag = chosen_flag(words, UNUSABLE);
    return !flag || qd_fail(err, QD_INVALID,
                            "--worker-template has #SBATCH %s, but sbatch must start one worker "
                            "and return. Remove it.",
                            flag);
}

/* Whether an entry of --gres, as in gpu:a100:2, is of this resource. */
static bool is_resource(const char *entry, const char *name) {
    entry += strncmp(entry, "gres:", 5) == 0 || strncmp(entry, "gres/", 5) == 0 ? 5 : 0;
    return strcspn(entry, ":,") == strlen(name) && strncmp(entry, name, strlen(name)) == 0;
}

/* The first such entry of a list, or NULL. */
static const char *find_resource(const char *list, const char *name) {
    while (*list && !is_resource(list, name))
        list += strcspn(list, ",") + (strchr(list, ',') != NULL);
    return *list ? list : NULL;
}

/* The flag again, with the count that ends `entry` of its list raised to `least`. A type may start
 * with a digit, and a count that is left out is 1. */
static json_t *with_count(const char *flag, const char *list, const char *entry, long long least) {
    const char *end = entry + strcspn(entry, ","), *count = end;
    while (count > entry && isdigit((unsigned char)count[-1]))
        count--;
    if (count == end || (count > entry && count[-1] != ':'))
        return json_sprintf("%s=%.*s:%lld%s", flag, (int)(end - list), list, least, end);
    return json_sprintf("%s=%.*s%lld%s", flag, (int)(count - list), list,
                        MAX(least, strtoll(count, NULL, 10)), end);
}

/* Keeps the site's type of GPU and its other resources, and asks for as many as the job uses. */
static void add_gpus(json_t *flags, const json_t *words, long long count) {
    const char *others = "";
    bool asked = false;
    for (size_t i = 0; i < QD_COUNT(options); i++) {
        const char *list = chosen_value(words, i), *entry = options[i].family == GPUS ? list : NULL;
        if (list && options[i].family == GRES && strcasecmp(list, "none") != 0) {
            entry = find_resource(list, "gpu");
            asked |= find_resource(list, "shard") || find_resource(list, "mps"); /* parts of one */
            others = list;
        }
        if (entry)
            json_array_append_new(flags, with_count(options[i].flag, list, entry, count));
        asked |= entry != NULL;
    }
    if (!asked)
        json_array_append_new(
            flags, json_sprintf("--gres=gpu:%lld%s%s", count, *others ? "," : "", others));
}

json_t *qd_slurm_flags(const char *script, const qd_work *work) {
    json_auto_t *words = directives_of(script);
    json_t *flags = json_array();
    long long minutes = (work->seconds + 59) / 60;
    if (!chosen_flag(words, MEMORY))
        json_array_append_new(flags,
                              json_sprintf("--mem=%lldM", (long long)(work->host_bytes >> 20)));
    if (!chosen_flag(words, TIME)) {
        json_array_append_new(flags, json_sprintf("--time=%lld", minutes));
        json_array_append_new(flags, json_sprintf("--time-min=%lld", MIN(minutes, LEAST_MINUTES)));
    }
    if (!chosen_flag(words, REQUEUE))
        json_array_append_new(flags, json_string("--requeue"));
    if (work->gpus)
        add_gpus(flags, words, work->gpus);
    return flags;
}
