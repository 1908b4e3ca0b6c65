/* Downloads from the Hugging Face hub into the cache that huggingface_hub also uses. Other folders
 * call only the public functions of <backplane/model/hub.h>; this header joins the folder's files.
 *
 * The cache has a folder for each repository:
 *
 *   models--OWNER--NAME/
 *     blobs/HASH              a file's bytes, named by their checksum
 *     blobs/HASH.incomplete   the same while they arrive
 *     snapshots/COMMIT/FILE   a link to the blob, or the file itself where links can't be made
 *     refs/REVISION           the commit that a branch or tag last named
 *     .no_exist/COMMIT/FILE   an empty file which says that the commit has no such file
 *     .backplane/COMMIT/      our own notes: revisions/ has an empty file for each revision that
 * the commit was fetched as, and no-weights/ has models without weights */
#ifndef MODEL_HUB_HUB_H
#define MODEL_HUB_HUB_H

#include <backplane/model.h>
#include <jansson.h>
#include <limits.h>

#include "support/util.h"

#define LONGEST_HUB_FILE 512
#define LONGEST_REVISION 256
#define HASH_TEXT_SIZE 65 /* SHA-256 in hexadecimal, and a zero */

#define DEFAULT_REVISION "main"
#define WEIGHTS_FILE "model.safetensors"
#define WEIGHTS_INDEX "model.safetensors.index.json"

/* name.c */

typedef struct {
    char repository[200];            /* OWNER/NAME */
    char revision[LONGEST_REVISION]; /* "main" unless the name has one */
    char type[LONGEST_HUB_FILE];     /* empty unless the name has one, like `file` */
    char file[LONGEST_HUB_FILE];
} hub_name;

bp_status parse_hub_name(const char *text, hub_name *name, bp_error *error);
/* Whether a name from a server may become a path in the cache, and be shown in a terminal. */
bool is_safe_hub_path(const char *path);
/* Whether it is a whole SHA-1 or SHA-256, as commits and checksums are. */
bool is_hash_text(const char *text);

/* environment.c */

typedef struct {
    char text[PATH_MAX];
} hub_path;

__attribute__((format(printf, 1, 2))) hub_path hub_path_of(const char *format, ...);
/* Null if the variable is unset or empty. */
const char *hub_variable(const char *name);
bool hub_variable_is_true(const char *name);
bool hub_is_offline(void);
bp_status find_hub_cache(hub_path *cache, bp_error *error);
/* *token is null if there is none to send. The caller frees it. */
bp_status find_hub_token(char **token, bp_error *error);

/* file_list.c: the files of a repository or a snapshot, and which of them a name means. */

typedef struct {
    char **names;
    size_t count, capacity;
} file_list;

/* The small files that may come with safetensors. It ends with a null name. */
typedef struct {
    const char *name;
    bool is_tokenizers; /* only tokenizers and chat templates read it */
} companion_file;
extern const companion_file companion_files[];

bp_status file_list_add(file_list *files, const char *name, bp_error *error);
bool file_list_has(const file_list *files, const char *name);
void file_list_sort(file_list *files);
void file_list_free(file_list *files);
/* Adds the files and links at any depth, sorted. A missing folder has none. */
bp_status file_list_add_folder(file_list *files, const char *folder, bp_error *error);
/* Adds the safetensors files of a model, whose index, if it needs one, must be in `folder`. */
bp_status file_list_add_weights(file_list *weights, const file_list *files, const char *folder,
                                bp_error *error);

/* Whether the files other than GGUF are a model of their own, rather than notes beside those. */
bool has_folder_model(const file_list *files);
bool is_gguf_name(const char *name);
bool is_extra_template(const char *name);
/* Whether two names are one file, or shards of one GGUF model. */
bool is_same_gguf_model(const char *a, const char *b);
/* A file that isn't a shard counts as its own only shard. Shards count from 1. */
unsigned count_gguf_shards(const char *name);
hub_path name_gguf_shard(const char *name, unsigned shard);

/* Sets *file to the member of `files` that the name means, or to null for a folder of safetensors.
 * BP_INVALID if it fits several models. */
bp_status choose_hub_file(const hub_name *name, const file_list *files, bool needs_weights,
                          const char **file, bp_error *error);

/* cache.c */

typedef struct {
    hub_path cache;
    hub_path folder;
    hub_path locks;
} cached_repository;

/* How a snapshot relates to the revision that is asked for, from the closest to the furthest. */
typedef enum {
    SNAPSHOT_CURRENT,   /* the revision names it */
    SNAPSHOT_EARLIER,   /* it was fetched as that revision, which has since moved */
    SNAPSHOT_UNCLAIMED, /* another tool left it and no revision names it: maybe an earlier main */
    SNAPSHOT_UNRELATED
} snapshot_relation;

typedef struct {
    char commit[HASH_TEXT_SIZE];
    snapshot_relation relation;
    char other_revision[LONGEST_REVISION]; /* another that names it, if there is one */
    int64_t modified_ns;
} snapshot;

typedef struct {
    snapshot *items; /* the caller frees it */
    size_t count, capacity;
} snapshot_list;

bp_status locate_repository(const char *name, cached_repository *repository, bp_error *error);
hub_path snapshot_folder(const cached_repository *repository, const char *commit);
hub_path weightless_folder(const cached_repository *repository, const char *commit);
/* The closest come first, and among equals the newest. */
bp_status list_snapshots(const cached_repository *repository, const char *revision,
                         snapshot_list *snapshots, bp_error *error);
/* Makes the snapshot's folder, and notes which revision it is fetched as. */
bp_status start_snapshot(const cached_repository *repository, const char *commit,
                         const char *revision, bp_error *error);
bp_status point_revision_at(const cached_repository *repository, const char *revision,
                            const char *commit, bp_error *error);
bool was_fetched_as(const cached_repository *repository, const char *commit, const char *revision);
/* Undoes start_snapshot's note and point_revision_at, but leaves the snapshot. */
void forget_revision(const cached_repository *repository, const char *revision, const char *commit);
void note_absent_file(const cached_repository *repository, const char *commit, const char *file);
bool is_known_absent(const cached_repository *repository, const char *commit, const char *file);
/* The last part of a link's target, which for a snapshot's file is its blob's name. */
bool read_blob_name(const char *link, hub_path *name);
/* Opens .locks/REPOSITORY/NAME.lock, for flock. */
bp_status open_cache_lock(const cached_repository *repository, const char *name, int *descriptor,
                          bp_error *error);
bp_status make_cache_folders(const char *file, bp_error *error);
/* Describes errno. */
bp_status cache_failure(const char *path, bp_error *error);

/* Pulls share the lock of this name, and a removal holds it alone. */
#define REPOSITORY_LOCK "backplane"

/* Whether a type such as Q4_K_M is a word of the name. */
bool name_has_type(const char *name, const char *type);

/* extras.c */

/* A folder's file that matters only to some kinds of model, so that no other need ask the server
 * whether it has one. */
typedef struct {
    const char *name;
    bool (*may_matter)(const json_t *config, const char *repository);
} extra_file;

/* Ends with a null name. They are fetched after the modules' files, so having modules.json implies
 * having those. */
extern const extra_file extra_files[];
bool is_module_file(const char *name);

bool is_projector_name(const char *name);
/* The image encoder that is fetched with a file, or null. */
const char *choose_projector(const file_list *files, const char *model);

#endif
