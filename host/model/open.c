/* Opens a model by any name that a user may give. */
#include "host/model/files/files.h"

bp_status bp_model_open(const char *path, bp_model **model, bp_error *error) {
    if (!starts_with(path, "hf:"))
        return open_model_files(path, model, error);

    *model = NULL;
    char *downloaded;
    TRY(bp_pull(path, NULL, &downloaded, error));

    bp_status status = open_model_files(downloaded, model, error);
    bp_free(downloaded);
    return status;
}
