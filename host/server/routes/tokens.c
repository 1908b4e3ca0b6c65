/* The routes that need a model's tokenizer, but not its weights. */
#include "job.h"

bp_status answer_token_count(job *work, bp_error *error) {
    TRY(read_order(work, error));
    TRY(claim_model(work, BP_TASK_GENERATE, MODEL_OPEN, 0, error));
    TRY(require_template(work, error));
    char *conversation = dump_json(work->asked.conversation);
    if (!conversation)
        return NO_MEMORY(error);

    bp_request *request;
    const bp_request_options options = {.size = sizeof options,
                                        .conversation = conversation,
                                        .images = work->asked.images,
                                        .image_count = work->asked.options.image_count};
    bp_status status = bp_request_create(work->claim.model->inspector, &options, &request, error);
    free(conversation);
    TRY(status);

    json_t *count =
        json_pack("{s:I}", "input_tokens", (json_int_t)bp_request_prompt(request)->count);
    bp_request_destroy(request);
    if (work->target->speaks == &responses_api)
        count = with_field(count, "object", json_string("response.input_tokens"));
    return send_json(work, count, error);
}

/* A piece that is only part of a character is a list of its bytes. */
static json_t *write_piece(const bp_tokenizer *tokenizer, int32_t id) {
    size_t length;
    const char *bytes = bp_token_bytes(tokenizer, id, &length);
    json_t *piece = json_stringn(bytes, length);
    if (!piece) {
        piece = json_array();
        for (size_t i = 0; bytes && i < length; i++)
            piece = with_item(piece, json_integer((unsigned char)bytes[i]));
    }
    return json_pack("{s:i, s:o}", "id", id, "piece", piece);
}

bp_status answer_tokenize(job *work, bp_error *error) {
    const json_t *body = work->asked.body;
    json_t *content;
    bool adds_special = false, reads_special = true, has_pieces = false;
    TRY(require_value(body, "content", JSON_STRING, &content, error));
    TRY(read_flag(body, "add_special", &adds_special, error));
    TRY(read_flag(body, "parse_special", &reads_special, error));
    TRY(read_flag(body, "with_pieces", &has_pieces, error));
    TRY(claim_model(work, ANY_TASK, MODEL_OPEN, 0, error));

    const bp_tokenizer *tokenizer = work->claim.model->tokenizer;
    uint32_t flags = reads_special ? BP_TOKENIZE_SPECIAL : 0;
    if (adds_special)
        flags |= BP_TOKENIZE_BOS | BP_TOKENIZE_EOS;
    int32_t *ids;
    size_t count;
    TRY(bp_tokenize(tokenizer, json_string_value(content), json_string_length(content), flags, &ids,
                    &count, error));
    if (count > MOST_JSON_VALUES) {
        bp_free(ids);
        return FAIL(error, SERVER_TOO_LARGE, "the text has more than %d tokens", MOST_JSON_VALUES);
    }

    json_t *tokens = json_array();
    for (size_t i = 0; i < count; i++)
        tokens =
            with_item(tokens, has_pieces ? write_piece(tokenizer, ids[i]) : json_integer(ids[i]));
    bp_free(ids);
    return send_json(work, json_pack("{s:o}", "tokens", tokens), error);
}

static bp_status join_tokens(const bp_tokenizer *tokenizer, const json_t *tokens, buffer *text,
                             bp_error *error) {
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        const json_t *token = json_array_get(tokens, i);
        json_int_t id = json_integer_value(token);
        size_t length;
        const char *bytes = NULL;
        if (json_is_integer(token) && id >= 0 && id <= INT32_MAX)
            bytes = bp_token_bytes(tokenizer, (int32_t)id, &length);
        if (!bytes)
            return FAIL(error, BP_INVALID, "tokens[%zu] is no id of this model's", i);

        put_bytes(text, bytes, length);
    }
    return BP_OK;
}

bp_status answer_detokenize(job *work, bp_error *error) {
    json_t *tokens;
    TRY(require_value(work->asked.body, "tokens", JSON_ARRAY, &tokens, error));
    TRY(claim_model(work, ANY_TASK, MODEL_OPEN, 0, error));

    buffer text = {0};
    bp_status status = join_tokens(work->claim.model->tokenizer, tokens, &text, error);
    if (status == BP_OK)
        status = send_json(work, json_pack("{s:o}", "content", string_from_buffer(&text)), error);
    free(text.bytes);
    return status;
}
