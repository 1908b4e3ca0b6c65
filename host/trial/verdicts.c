/* Puts what a trial found into words. */
#include "host/core/load/devices/identity.h"
#include "trials.h"

#define ADVICE "to try it anew, run `backplane doctor --set host.trials=again`"

void explain_refusal(const candidate *tried, char *text, size_t size) {
    format_into(text, size, "it failed its trial (%s); " ADVICE, tried->fault);
}

static void add_finding(host_device *device, const char *finding) {
    size_t used = strlen(device->trial);
    format_into(device->trial + used, sizeof device->trial - used, "%s%s", used ? "; " : "",
                finding);
}

static void write_findings(const candidate *tried) {
    host_device *device = tried->device;
    char finding[256];

    if (device->report.is_measured) {
        format_into(finding, sizeof finding, "reads %.0f GB/s and does %.2f T multiply-adds/s",
                    (double)device->info.memory_rate / 1e9,
                    (double)device->info.compute_rate / 1e12);
        add_finding(device, finding);
    }
    if (tried->record.is_done[TASK_CHECK] && !tried->is_refused) {
        format_into(finding, sizeof finding, "passed %u cases", tried->record.passed_cases);
        add_finding(device, finding);
    }
    if (*tried->fault) {
        format_into(finding, sizeof finding, "%s failed (%s)",
                    tried->is_refused ? "it" : "its faster kernels", tried->fault);
        add_finding(device, finding);
    }
    if (*tried->obstacle) {
        format_into(finding, sizeof finding, "put off (%s)", tried->obstacle);
        add_finding(device, finding);
    }
}

static bool has_other_route_in_use(const bp_host *host, const host_device *device) {
    for (uint32_t i = 0; i < host->chosen_count; i++)
        if (!host->chosen[i]->is_spare && is_same_card(host->chosen[i], device))
            return true;
    return false;
}

/* A fault that costs nothing, because another plugin serves the card, is warned of only once. */
static bool deserves_warning(const bp_host *host, const candidate *tried) {
    if (!*tried->fault)
        return false;
    return tried->has_failed_now || !has_other_route_in_use(host, tried->device);
}

void announce_verdict(const bp_host *host, const candidate *tried) {
    const host_device *device = tried->device;
    write_findings(tried);

    if (deserves_warning(host, tried))
        host_log(host, BP_LOG_WARNING, "%s failed its trial (%s), so %s; " ADVICE, device->name,
                 tried->fault, tried->is_refused ? "it isn't used" : "it takes simpler kernels");
    else if (*device->trial)
        host_log(host, BP_LOG_INFO, "trial of %s: %s", device->name, device->trial);
}
