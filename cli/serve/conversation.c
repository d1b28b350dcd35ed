#include "serve/conversation.h"

#include "report.h"

#include <math.h>

static const double first_refusal_seconds = 0.5, longest_refusal_seconds = 64;

void conversation_end(conversation *self) {
    detector_close(&self->finder);
    shelf_release(self->models, self->entry);
    self->entry = NULL;
}

void conversation_refuse(conversation *self, request_kind kind, reply *answer) {
    const char *complaint = failure_message();
    digest content = digest_of(span_of(complaint));
    if (!digests_equal(content, self->last_complaint)) print_note("refused a request: %s", complaint);
    self->last_complaint = content;
    reply_with_failure(answer, kind, complaint);
}

static bool take_model(conversation *self, const request *asked) {
    conversation_end(self);
    self->has_named_a_model = true;
    if (asked->kind == REQUEST_CHECK) return true;
    return shelf_upload(self->models, asked->name, asked->model, &self->entry) &&
           detector_open(shelf_entry_model(self->entry), &self->finder);
}

static bool guess_model(conversation *self, const host_tensor *frame) {
    if (self->has_named_a_model) return FAIL("a frame came, but its model has not been uploaded and loaded");
    return shelf_guess(self->models, frame, &self->entry) &&
           detector_open(shelf_entry_model(self->entry), &self->finder);
}

static bool detect(conversation *self, const request *asked) {
    if (!detector_set_frame(&self->finder, &asked->frame))
        return FAIL_IN("check width, height, input_tensor and input_dtype in Frigate's configuration");
    return engine_run(self->runner, &self->finder, &self->failures) &&
           detector_decode(&self->finder, asked->type, USUAL_MIN_SCORE, REPLY_BOXES);
}

double conversation_answer(conversation *self, const request *asked, reply *answer) {
    if (asked->kind != REQUEST_FRAME) {
        if (take_model(self, asked))
            reply_with_success(answer, asked->kind);
        else
            conversation_refuse(self, asked->kind, answer);
        return 0;
    }
    if (!self->entry && !guess_model(self, &asked->frame)) {
        // Frigate takes any reply as "nothing seen", and repeats its handshake only when none comes in time. How long
        // it waits is its own setting, so each refusal comes later than the last.
        conversation_refuse(self, asked->kind, answer);
        self->refusal_seconds = fmin(fmax(2 * self->refusal_seconds, first_refusal_seconds), longest_refusal_seconds);
        return self->refusal_seconds;
    }
    if (detect(self, asked))
        reply_with_boxes(answer, &self->finder.found);
    else
        conversation_refuse(self, asked->kind, answer);
    return 0;
}
