/* Keeps recent responses in memory, for requests that go on from one by its id. */
#include <pthread.h>

#include "orders.h"

#define MOST_BYTES (64 * MIB)

struct history {
    pthread_mutex_t lock;
    json_t *records; /* by id, oldest first; as text, which takes far less memory than values */
    uint64_t bytes;
};

history *history_create(void) {
    history *kept = NEW_ARRAY(history, 1);
    if (!kept)
        return NULL;

    pthread_mutex_init(&kept->lock, NULL);
    kept->records = json_object();
    if (kept->records)
        return kept;

    history_destroy(kept);
    return NULL;
}

void history_destroy(history *kept) {
    if (!kept)
        return;

    json_decref(kept->records);
    pthread_mutex_destroy(&kept->lock);
    free(kept);
}

static bool forget(history *kept, const char *id) {
    kept->bytes -= json_string_length(json_object_get(kept->records, id));
    return json_object_del(kept->records, id) == 0;
}

void history_add(history *kept, const char *id, json_t *record) {
    char *text = dump_json(record);
    json_decref(record);

    pthread_mutex_lock(&kept->lock);
    if (text && json_object_set_new(kept->records, id, json_string_nocheck(text)) == 0)
        kept->bytes += strlen(text);
    while (kept->bytes > MOST_BYTES)
        forget(kept, json_object_iter_key(json_object_iter(kept->records)));
    pthread_mutex_unlock(&kept->lock);
    free(text);
}

json_t *history_find(history *kept, const char *id) {
    pthread_mutex_lock(&kept->lock);
    json_t *record = json_loads(text_at(kept->records, id), JSON_ALLOW_NUL, NULL);
    pthread_mutex_unlock(&kept->lock);
    return record;
}

bool history_remove(history *kept, const char *id) {
    pthread_mutex_lock(&kept->lock);
    bool was_kept = forget(kept, id);
    pthread_mutex_unlock(&kept->lock);
    return was_kept;
}
