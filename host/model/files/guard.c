/* Guards against a model's files changing while it is open.
 *
 * Weights are used where they are mapped, so overwriting a file would change the results, and
 * cutting it would raise SIGBUS. A check of the file's size and times finds a change that has
 * happened. A read lease, which makes the kernel hold writers back, covers the time of use. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/vfs.h>

#include "readers.h"

enum { SAMPLE_COUNT = 16, SAMPLE_BYTES = 512 };

/* A hash of small pieces from all over the file. */
static uint64_t take_fingerprint(const model_file *file) {
    uint64_t bytes = MIN(file->size, SAMPLE_BYTES);
    uint64_t hash = 0;
    for (uint64_t i = 0; i < SAMPLE_COUNT; i++) {
        char sample[SAMPLE_BYTES];
        uint64_t offset = (file->size - bytes) / (SAMPLE_COUNT - 1) * i;
        if (read_exactly(file, offset, bytes, sample, NULL) == BP_OK)
            hash = hash_bytes(hash, sample, bytes);
    }
    return hash;
}

/* A writer makes the kernel signal the lease's holder. The default, SIGIO, would end the process,
 * while SIGURG is ignored. The kernel forgets that choice whenever a lease ends. */
static bool take_lease(const model_file *file) {
    return fcntl(file->descriptor, F_SETSIG, SIGURG) == 0 &&
           fcntl(file->descriptor, F_SETLEASE, F_RDLCK) == 0;
}

static void end_lease(const model_file *file) {
    (void)fcntl(file->descriptor, F_SETLEASE, F_UNLCK);
}

/* There a lease is the server's to give, so a refusal doesn't show that anyone is writing. */
static bool is_on_network(const model_file *file) {
    const uint32_t nfs = 0x6969, cifs = 0xff534d42, smb2 = 0xfe534d42;
    struct statfs system;
    if (fstatfs(file->descriptor, &system) != 0)
        return true;

    uint32_t type = (uint32_t)system.f_type;
    return type == nfs || type == cifs || type == smb2;
}

static int64_t ctime_ns(const struct stat *about) {
    return (int64_t)((uint64_t)about->st_ctim.tv_sec * 1000000000U +
                     (uint64_t)about->st_ctim.tv_nsec);
}

void start_watching(model_file *file) {
    struct stat about;
    if (fstat(file->descriptor, &about) == 0)
        file->watch.accepted_ctime_ns = ctime_ns(&about);
    file->watch.fingerprint = take_fingerprint(file);

    file->watch.can_lease = !is_on_network(file) && take_lease(file);
    if (file->watch.can_lease)
        end_lease(file);
}

static bool looks_unchanged(model_file *file) {
    file_watch *watch = &file->watch;
    struct stat now;
    if (fstat(file->descriptor, &now) != 0 || (uint64_t)now.st_size != file->size ||
        now.st_mtim.tv_sec != watch->modified.tv_sec ||
        now.st_mtim.tv_nsec != watch->modified.tv_nsec)
        return false;
    if (ctime_ns(&now) == __atomic_load_n(&watch->accepted_ctime_ns, __ATOMIC_RELAXED))
        return true;

    /* Either the file was renamed, unlinked or given another mode, which is harmless, or a writer
     * set its time back. Only the contents can tell. */
    if (take_fingerprint(file) != watch->fingerprint)
        return false;
    __atomic_store_n(&watch->accepted_ctime_ns, ctime_ns(&now), __ATOMIC_RELAXED);
    return true;
}

bp_status check_unchanged(model_file *file, bp_error *error) {
    if (file->assemblies)
        return BP_OK; /* reading it checks the real files */
    if (!__atomic_load_n(&file->watch.has_changed, __ATOMIC_RELAXED) && looks_unchanged(file))
        return BP_OK;

    /* This is for good: a device may hold a copy of some of the other contents. */
    __atomic_store_n(&file->watch.has_changed, true, __ATOMIC_RELAXED);
    return FAIL(error, BP_FAILED,
                "%s: the file was changed or cut while the model was in use; open it again",
                file->path);
}

static bp_status check_all_unchanged(const bp_model *model, bp_error *error) {
    for (size_t i = 0; i < model->file_count; i++)
        TRY(check_unchanged(&model->files[i], error));
    return BP_OK;
}

/* Taking a lease that is already held is how a later holder learns of a waiting writer. */
static bp_status lease_all(const bp_model *model, bp_error *error) {
    for (size_t i = 0; i < model->file_count; i++) {
        const model_file *file = &model->files[i];
        if (file->watch.can_lease && !take_lease(file) && errno == EAGAIN)
            return FAIL(error, BP_FAILED,
                        "%s: the file is being changed while the model is in use: a program has "
                        "opened it for writing",
                        file->path);
    }
    return BP_OK;
}

static void drop_holder(const bp_model *model) {
    pthread_mutex_lock(&model->holders->lock);
    model->holders->count--;
    for (size_t i = 0; model->holders->count == 0 && i < model->file_count; i++)
        if (model->files[i].watch.can_lease)
            end_lease(&model->files[i]);
    pthread_mutex_unlock(&model->holders->lock);
}

bp_status hold_files(const bp_model *model, bp_error *error) {
    pthread_mutex_lock(&model->holders->lock);
    model->holders->count++;
    bp_status status = lease_all(model, error);
    pthread_mutex_unlock(&model->holders->lock);

    if (status == BP_OK)
        status = check_all_unchanged(model, error);
    if (status != BP_OK)
        drop_holder(model);
    return status;
}

bp_status release_files(const bp_model *model, bp_status status, bp_error *error) {
    /* Not every file can be leased, and the kernel breaks a lease that a writer has long waited
     * for. */
    bp_status check = check_all_unchanged(model, error);
    drop_holder(model);
    return check != BP_OK ? check : status;
}
