#include "serve/shelf.h"

#include "report.h"
#include "timing.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MOST_IDLE = 4,         // more spare a returning client its load, and hold device memory meanwhile
    IDLE_SECONDS = 600,    // likewise, for a model that is no longer in use
    RECONNECT_SECONDS = 2, // ZeroMQ's clients find a restarted server within a fraction of this
};

struct shelf_entry {
    stored_model file;
    convoy_model *model; // null while it is not loaded; one in use then still makes a guess unsafe
    bool is_loading, is_in_use;
    bool is_replaced; // other content has since come under its name
    int clients;
    double idle_since;
    shelf_entry *next;
};

struct shelf {
    const engine *loader;
    const model_store *store;
    pthread_mutex_t lock; // over all below, and never held while a file or a model is loaded or written
    pthread_cond_t load_ended;
    pthread_mutex_t record_lock; // taken before `lock`
    shelf_entry *entries;
    double created_at, uploaded_at;
    bool has_strangers, record_is_stale;
    int loads;
};

static shelf_entry *take_entry(shelf *self, const stored_model *file) {
    shelf_entry *entry = self->entries;
    while (entry && !digests_equal(entry->file.content, file->content)) entry = entry->next;
    if (!entry) {
        entry = allocate(1, sizeof *entry);
        *entry = (shelf_entry){.file = *file, .next = self->entries};
        self->entries = entry;
    }
    entry->clients++;
    return entry;
}

void shelf_release(shelf *self, shelf_entry *entry) {
    if (!entry) return;
    pthread_mutex_lock(&self->lock);
    if (--entry->clients == 0) entry->idle_since = clock_seconds();
    pthread_mutex_unlock(&self->lock);
}

convoy_model *shelf_entry_model(const shelf_entry *entry) { return entry->model; }

static bool load_once(shelf *self, shelf_entry *entry, const char *name, byte_span bytes) {
    pthread_mutex_lock(&self->lock);
    while (entry->is_loading) pthread_cond_wait(&self->load_ended, &self->lock);
    bool must_load = entry->is_loading = !entry->model;
    pthread_mutex_unlock(&self->lock);
    if (!must_load) return true;
    convoy_model *model;
    double start = clock_seconds();
    bool loaded = engine_load(self->loader, bytes, &model) || FAIL_IN(name);
    if (loaded) print_note("loaded %s in %.2f s", name, clock_seconds() - start);
    pthread_mutex_lock(&self->lock);
    entry->model = model, entry->is_loading = false;
    self->loads += loaded;
    pthread_cond_broadcast(&self->load_ended);
    pthread_mutex_unlock(&self->lock);
    return loaded;
}

static bool has_fallen_out_of_use(const shelf *self, const shelf_entry *entry) {
    bool clients_have_returned = entry->idle_since > 0 || clock_seconds() > self->created_at + RECONNECT_SECONDS;
    return !entry->clients && (entry->is_replaced || entry->idle_since < self->uploaded_at) && !self->has_strangers &&
           clients_have_returned;
}

static void update_record(shelf *self) {
    stored_model *models = NULL;
    size_t count = 0, capacity = 0;
    pthread_mutex_lock(&self->record_lock);
    pthread_mutex_lock(&self->lock);
    for (shelf_entry *entry = self->entries; entry; entry = entry->next) {
        if (entry->is_in_use && has_fallen_out_of_use(self, entry))
            entry->is_in_use = false, self->record_is_stale = true;
        if (!entry->is_in_use) continue;
        models = grow(models, count + 1, sizeof *models, &capacity);
        models[count] = entry->file;
        if (entry->is_replaced) models[count].content = (digest){"replaced"}; // its file stays if the new one failed
        count++;
    }
    bool is_stale = self->record_is_stale;
    self->record_is_stale = false;
    pthread_mutex_unlock(&self->lock);
    if (is_stale && !store_write_record(self->store, models, count)) print_note("warning: %s", failure_message());
    pthread_mutex_unlock(&self->record_lock);
    free(models);
}

static void put_in_use(shelf *self, shelf_entry *entry) {
    self->record_is_stale |= !entry->is_in_use;
    entry->is_in_use = true;
}

bool shelf_upload(shelf *self, const char *name, byte_span bytes, shelf_entry **entry) {
    stored_model file = {.content = digest_of(bytes)};
    snprintf(file.name, sizeof file.name, "%s", name);
    pthread_mutex_lock(&self->lock);
    shelf_entry *taken = take_entry(self, &file);
    for (shelf_entry *other = self->entries; other; other = other->next)
        if (other != taken && strcmp(other->file.name, name) == 0) other->is_replaced = self->record_is_stale = true;
    pthread_mutex_unlock(&self->lock);
    // Only a model that loads may take the place of a stored one.
    bool is_ready = load_once(self, taken, name, bytes) && store_save(self->store, &file, bytes);
    if (is_ready) {
        pthread_mutex_lock(&self->lock);
        self->record_is_stale |= taken->is_replaced || strcmp(taken->file.name, name) != 0;
        taken->file = file, taken->is_replaced = false;
        put_in_use(self, taken);
        self->uploaded_at = clock_seconds();
        pthread_mutex_unlock(&self->lock);
    } else
        shelf_release(self, taken);
    *entry = is_ready ? taken : NULL;
    update_record(self);
    return is_ready;
}

bool shelf_guess(shelf *self, const host_tensor *frame, shelf_entry **entry) {
    int candidates = 0;
    shelf_entry *last = NULL;
    pthread_mutex_lock(&self->lock);
    for (shelf_entry *each = self->entries; each; each = each->next)
        if (each->is_in_use && (!each->model || detector_check_frame(each->model, frame->dtype, &frame->shape)))
            candidates++, last = each;
    bool is_certain = candidates == 1 && last->model && !last->is_replaced;
    if (is_certain) last->clients++;
    pthread_mutex_unlock(&self->lock);
    *entry = is_certain ? last : NULL;
    return is_certain || FAIL("a frame came with no handshake, and %s",
                              candidates ? "it is not certain which model it is for" : "no model in use takes it");
}

void shelf_set_strangers(shelf *self, bool has_strangers) {
    pthread_mutex_lock(&self->lock);
    self->has_strangers = has_strangers;
    pthread_mutex_unlock(&self->lock);
}

static bool is_idle(const shelf_entry *entry) { return entry->model && !entry->clients; }

static bool should_unload(const shelf *self, const shelf_entry *entry) {
    int newer = 0;
    for (const shelf_entry *other = self->entries; other; other = other->next)
        newer += is_idle(other) && other->idle_since > entry->idle_since;
    return is_idle(entry) && (entry->is_replaced || newer >= MOST_IDLE ||
                              (!entry->is_in_use && clock_seconds() > entry->idle_since + IDLE_SECONDS));
}

// Also drops the entries that have nothing left to tell.
static convoy_model *take_unwanted_model(shelf *self) {
    convoy_model *unwanted = NULL;
    pthread_mutex_lock(&self->lock);
    for (shelf_entry **link = &self->entries, *entry; !unwanted && (entry = *link);) {
        if (should_unload(self, entry)) unwanted = entry->model, entry->model = NULL;
        if (entry->model || entry->clients || entry->is_in_use) {
            link = &entry->next;
            continue;
        }
        *link = entry->next;
        free(entry);
    }
    pthread_mutex_unlock(&self->lock);
    return unwanted;
}

void shelf_tidy(shelf *self) {
    update_record(self);
    for (convoy_model *unwanted; (unwanted = take_unwanted_model(self));) {
        convoy_model_destroy(unwanted);
        convoy_memory_release_cache(self->loader->device.device);
    }
}

json_t *shelf_describe(shelf *self) {
    json_t *models = json_array();
    pthread_mutex_lock(&self->lock);
    for (const shelf_entry *entry = self->entries; entry; entry = entry->next)
        if (entry->model)
            json_array_append_new(models, json_pack("{s:s, s:i, s:b}", "name", entry->file.name, "clients",
                                                    entry->clients, "in_use", entry->is_in_use));
    json_t *description = json_pack("{s:o, s:i}", "models", models, "loads", self->loads);
    pthread_mutex_unlock(&self->lock);
    return description;
}

shelf *shelf_create(const engine *loader, const model_store *store) {
    shelf *self = allocate(1, sizeof *self);
    *self = (shelf){.loader = loader,
                    .store = store,
                    .lock = PTHREAD_MUTEX_INITIALIZER,
                    .load_ended = PTHREAD_COND_INITIALIZER,
                    .record_lock = PTHREAD_MUTEX_INITIALIZER};
    size_t count;
    stored_model *files = store_read_record(store, &count);
    for (size_t i = 0; i < count; i++) {
        shelf_entry *entry = take_entry(self, &files[i]);
        byte_span bytes;
        if (!store_load(store, &files[i], &bytes) || !load_once(self, entry, files[i].name, bytes))
            print_note("waiting for a new upload: %s", failure_message());
        file_release(bytes);
        entry->is_in_use = true, entry->clients = 0;
    }
    free(files);
    self->created_at = clock_seconds();
    return self;
}

void shelf_destroy(shelf *self) {
    for (shelf_entry *entry; (entry = self->entries);) {
        self->entries = entry->next;
        convoy_model_destroy(entry->model);
        free(entry);
    }
    free(self);
}
