/* Serves the web page's files, which are part of the program. */
#include "job.h"

static const page_file *find_file(const char *path) {
    if (strcmp(path, "/") == 0)
        path = "/index.html";

    for (const page_file *file = page_files; file->path; file++)
        if (strcmp(file->path, path) == 0)
            return file;
    return NULL;
}

static const char *type_of(const char *path) {
    static const struct {
        const char *ending, *type;
    } types[] = {{".html", "text/html; charset=utf-8"},
                 {".css", "text/css; charset=utf-8"},
                 {".js", "text/javascript; charset=utf-8"},
                 {".svg", "image/svg+xml"},
                 {".png", "image/png"}};

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (ends_with(path, types[i].ending))
            return types[i].type;
    return "application/octet-stream";
}

static bp_status answer_page(job *work, bp_error *error) {
    (void)error;
    const page_file *file = find_file(work->http->path);
    send_body(work, type_of(file->path), (const char *)file->bytes, file->length);
    return BP_OK;
}

/* The files hold nothing private, and the page must load before it can ask for a key. */
const route *find_page_route(const char *path) {
    static const route page_route = {"GET", "/", answer_page, NULL, ROUTE_PUBLIC};
    return find_file(path) ? &page_route : NULL;
}
