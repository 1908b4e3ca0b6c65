/* Takes one step at a time, and chooses anew after each: a measurement may put another route first,
 * and a failure may leave a card to another plugin. Only a route that comes first is checked. */
#include "trials.h"

#include <unistd.h>

#include "host/core/load/devices/identity.h"
#include "tasks.h"

/* A wrong verdict takes a good card from its user, so a fault must repeat. An interruption may be
 * a driver's crash, but also an impatient user. */
#define CONVINCING_FAILURES 2
#define CONVINCING_INTERRUPTIONS 3

/* In case a plugin never runs out of simpler kernels. */
#define MOST_SIMPLICITY 8

/* A card this many times as fast as the CPU claims to be needs no closer comparison with it. */
#define BEYOND_DOUBT 4

/* The choices of host.trials, in order. */
enum { TRIALS_AUTO, TRIALS_NO, TRIALS_AGAIN };

typedef struct {
    bp_host *host;
    candidate *candidates; /* one for each of the host's devices */
    size_t count;

    char *folder; /* of the records; null if the user has no cache folder */
    bool ignores_records;
    bool has_waited;
    int lock;
} trials;

/* Who is tried ------------------------------------------------------------------------------- */

static bool is_cpu(const host_device *device) {
    return device->info.kind == BP_KIND_CPU;
}

static bool is_eligible(const host_device *device) {
    bool is_chosen = device->report.preference || device->is_spare;
    return is_chosen && takes_trials(device) && is_real_device(device);
}

static bool is_rival_of_cpu(const host_device *card, const host_device *cpu) {
    if (is_cpu(card) || !card->report.is_measured)
        return false;

    double product = (double)card->info.memory_rate * (double)card->info.compute_rate;
    double claimed = (double)cpu->info.memory_rate * (double)cpu->info.compute_rate;
    return card->info.memory_is_host || product < BEYOND_DOUBT * BEYOND_DOUBT * claimed;
}

static bool has_rival(const trials *all, const host_device *cpu) {
    for (size_t i = 0; i < all->count; i++)
        if (is_rival_of_cpu(all->candidates[i].device, cpu))
            return true;
    return false;
}

static bool has_room_to_measure(const host_device *device) {
    return device->budget >= MEASURING_BYTES && device->max_allocation >= MEASURING_BUFFER_BYTES;
}

/* The CPU is the last resort, so it is never checked or refused. */
static bool wants_task(const trials *all, const candidate *tried, trial_task task) {
    const host_device *device = tried->device;
    if (!is_eligible(device) || tried->is_put_off[task] || tried->record.is_done[task])
        return false;

    if (task == TASK_CHECK)
        return !is_cpu(device) && !device->is_spare;
    return has_room_to_measure(device) && (!is_cpu(device) || has_rival(all, device));
}

/* Heeding findings --------------------------------------------------------------------------- */

static void take_rates(host_device *device, uint64_t memory_rate, uint64_t compute_rate) {
    if (!memory_rate || !compute_rate)
        return;

    device->info.memory_rate = memory_rate;
    device->info.compute_rate = compute_rate;
    device->report.is_measured = 1;
}

static void give_up_kernels(candidate *tried, const char *fault) {
    host_device *device = tried->device;
    format_into(tried->fault, sizeof tried->fault, "%s", fault);
    device->report.is_measured = 0;

    if (tried->simplicity < MOST_SIMPLICITY && simplify_device(device)) {
        tried->simplicity++;
        tried->has_record = false;
        tried->record = (trial_record){0};
    } else {
        tried->is_refused = true;
        explain_refusal(tried, device->info.unusable, sizeof device->info.unusable);
    }
}

static void heed_record(candidate *tried) {
    const trial_record *record = &tried->record;
    take_rates(tried->device, record->memory_rate, record->compute_rate);

    const char *fault = NULL;
    if (record->failures >= CONVINCING_FAILURES)
        fault = record->fault;
    else if (record->interruptions >= CONVINCING_INTERRUPTIONS)
        fault = "the program crashed or was stopped during it, several times";

    if (fault && is_cpu(tried->device))
        tried->is_put_off[TASK_MEASURE] = true;
    else if (fault)
        give_up_kernels(tried, fault);
}

static void load_record(const trials *all, candidate *tried) {
    tried->has_record = true;
    if (!all->ignores_records)
        tried->record = read_record(all->folder, tried->device, tried->simplicity);
    heed_record(tried);
}

static void save_record(const trials *all, const candidate *tried) {
    write_record(all->folder, tried->device, tried->simplicity, &tried->record);
}

/* Running a task ----------------------------------------------------------------------------- */

/* A card of the same make that is measured already. Sharing its rates saves time, and keeps twins
 * in their order. */
static const host_device *find_twin(const trials *all, const host_device *device) {
    for (size_t i = 0; i < all->count; i++) {
        const host_device *other = all->candidates[i].device;
        if (other->report.is_measured && is_same_plugin(other, device) &&
            strcmp(other->info.description, device->info.description) == 0 &&
            other->info.memory_total == device->info.memory_total)
            return other;
    }
    return NULL;
}

/* Gives BP_PENDING if nothing could be learnt now. */
static bp_status open_and_run(const trials *all, candidate *tried, trial_task task,
                              bp_error *error) {
    trial_record *record = &tried->record;
    target opened = {.info = &tried->device->info,
                     .offer = &all->host->offer,
                     .index = tried->index,
                     .may_change_needs = true};
    if (bp_host_acquire_device(all->host, tried->index, &opened.table, &opened.handle, error) !=
        BP_OK)
        return BP_PENDING;

    bp_status status;
    if (task == TASK_MEASURE)
        status = measure_speed(&opened, &record->memory_rate, &record->compute_rate, error);
    else
        status = check_sample(&opened, &record->passed_cases, error);
    bp_host_release_device(all->host, tried->index);

    return status == BP_OUT_OF_MEMORY ? BP_PENDING : status;
}

static void note_outcome(candidate *tried, trial_task task, bp_status status,
                         const bp_error *cause) {
    trial_record *record = &tried->record;

    if (status == BP_OK || status == BP_UNSUPPORTED) {
        record->is_done[task] = 1;
        record->failures = 0;
        record->interruptions = 0;
    } else if (status == BP_PENDING) {
        tried->is_put_off[task] = true;
        format_into(tried->obstacle, sizeof tried->obstacle, "%s", cause->message);
    } else {
        record->failures++;
        format_into(record->fault, sizeof record->fault, "%s", cause->message);
        tried->has_failed_now = true;
        /* The next attempt gets a new context, in case this one is spoilt. */
        rest_device(tried->device);
    }
}

static bp_status attempt(const trials *all, candidate *tried, trial_task task, bp_error *error) {
    const host_device *device = tried->device;
    const host_device *twin = find_twin(all, device);
    if (task == TASK_MEASURE && twin) {
        tried->record.memory_rate = twin->info.memory_rate;
        tried->record.compute_rate = twin->info.compute_rate;
        return BP_OK;
    }

    host_log(all->host, BP_LOG_INFO, "%s %s, %s", task == TASK_MEASURE ? "measuring" : "checking",
             device->name, device->info.description);

    /* If the process ends meanwhile, this count stays on the disk. */
    tried->record.interruptions++;
    save_record(all, tried);
    bp_status status = open_and_run(all, tried, task, error);
    tried->record.interruptions--;
    return status;
}

static void run_task(trials *all, candidate *tried, trial_task task) {
    /* Whoever held the lock may have done the work. */
    if (!all->has_waited) {
        all->lock = lock_records(all->folder);
        all->has_waited = true;
        for (size_t i = 0; i < all->count; i++)
            all->candidates[i].has_record = false;
        return;
    }

    bp_error cause = {""};
    note_outcome(tried, task, attempt(all, tried, task, &cause), &cause);
    save_record(all, tried);
    heed_record(tried);
}

/* All devices -------------------------------------------------------------------------------- */

/* False if nothing is left to do. */
static bool take_step(trials *all) {
    candidate *end = all->candidates + all->count;
    for (candidate *tried = all->candidates; tried < end; tried++) {
        const host_device *device = tried->device;
        if (!tried->has_record && is_eligible(device) &&
            (!is_cpu(device) || has_rival(all, device))) {
            load_record(all, tried);
            return true;
        }
    }

    for (trial_task task = TASK_MEASURE; task < TASK_COUNT; task++) {
        for (candidate *tried = all->candidates; tried < end; tried++) {
            if (wants_task(all, tried, task)) {
                run_task(all, tried, task);
                return true;
            }
        }
    }
    return false;
}

/* A host that serves another may lack some of the devices that are named, and still goes on. */
static bool choose(bp_host *host) {
    bp_error ignored;
    return host_choose(host, &ignored) == BP_OK || host->config.options.flags & BP_HOST_DIAGNOSE;
}

static bp_status announce_verdicts(const trials *all, bp_error *error) {
    bp_status status = BP_OK;
    for (const candidate *tried = all->candidates; tried < all->candidates + all->count; tried++) {
        announce_verdict(all->host, tried);
        if (tried->is_refused && host_needs_device(all->host, tried->device))
            status = FAIL(error, BP_NOT_FOUND,
                          "host.strict or host.require forbids going on without %s, but %s",
                          tried->device->name, tried->device->info.unusable);
    }
    return status;
}

static bp_status try_devices(trials *all, bp_error *error) {
    all->candidates = NEW_ARRAY(candidate, all->count);
    if (!all->candidates)
        return NO_MEMORY(error);
    for (uint32_t i = 0; i < all->count; i++)
        all->candidates[i] = (candidate){.device = all->host->devices.items[i], .index = i};
    TRY(user_path("XDG_CACHE_HOME", ".cache", "trials", &all->folder, error));

    while (choose(all->host) && take_step(all))
        continue;
    return announce_verdicts(all, error);
}

static bp_status run_trials(bp_host *host, bp_error *error) {
    int64_t wish = host_setting(host, "trials")->number;
    if (wish == TRIALS_NO || host->config.options.flags & BP_HOST_NO_TRIALS)
        return BP_OK;

    trials all = {.host = host,
                  .count = host->devices.count,
                  .ignores_records = wish == TRIALS_AGAIN,
                  .lock = -1};
    bp_status status = try_devices(&all, error);

    if (all.lock >= 0)
        close(all.lock);
    free(all.folder);
    free(all.candidates);
    return status;
}

bp_status bp_host_open(const bp_host_options *options, bp_host **host, bp_error *error) {
    return open_host_with(run_trials, options, host, error);
}
