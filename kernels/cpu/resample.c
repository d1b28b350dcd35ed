// Resampling by tables, a line at a time: the input lines that the outer axes pick are blended, and then the last axis
// is resampled from that blend.
#include "kernels/cpu/block.h"

enum { X, Y, TABLES };

// The taps of one output. Without weights each counts as 1.
typedef struct entry {
    const int32_t *positions;
    const float *weights;
    int64_t taps;
} entry;

INLINE entry entry_of(const cv_pointers *pointers, const cv_cpu_resample *r, int table, int64_t output) {
    const float *weights = pointers->at[TABLES + 2 * table + 1];
    int64_t taps = r->tables[table].taps;
    return (entry){(int32_t *)pointers->at[TABLES + 2 * table] + output * taps,
                   weights ? weights + output * taps : NULL, taps};
}

INLINE bool is_filled(entry e) {
    int32_t any = 0;
    for (int64_t tap = 0; tap < e.taps; tap++) any |= e.positions[tap];
    return any < 0;
}

// A line of x as floats with their channels side by side: x itself if it is so, else a copy in `spare`.
static block read_line(const cv_pointers *pointers, const cv_cpu_resample *r, int64_t offset, float *spare) {
    const struct cv_cpu_table *last = &r->tables[r->table_count - 1];
    block x = {element_at(pointers->at[X], r->x_dtype, offset), r->x_dtype, last->axis.steps[X], r->channels.steps[X]};
    if (x.dtype == CONVOY_FLOAT32 && (x.column_step == 1 || r->channels.size == 1)) return x;
    cv_copy_block(float_rows(spare, r->channels.size), x, last->inputs, r->channels.size);
    return float_rows(spare, r->channels.size);
}

static void add_line(float *blend, bool first, float weight, block line, int64_t pixels, int64_t channels) {
    if (line.row_step == channels) channels *= pixels, pixels = 1;
    for (int64_t pixel = 0; pixel < pixels; pixel++, blend += channels) {
        const float *x = (float *)line.data + pixel * line.row_step;
        for (int64_t c = 0; c < channels; c += LANES) {
            int lanes = lanes_of(channels - c);
            vec term = weight * load_part(x + c, lanes);
            store_part(blend + c, first ? term : load_part(blend + c, lanes) + term, lanes);
        }
    }
}

static block blend_lines(const cv_pointers *pointers, const cv_cpu_resample *r, const entry *entries, int64_t offset,
                         float *scratch) {
    int outer = r->table_count - 1;
    int64_t lines = 1, pixels = r->tables[outer].inputs, channels = r->channels.size;
    for (int i = 0; i < outer; i++) lines *= entries[i].taps;
    for (int64_t line = 0; line < lines; line++) {
        int64_t index = line, from = offset;
        float weight = 1;
        for (int i = 0; i < outer; i++) {
            int64_t tap = take_coordinate(&index, entries[i].taps);
            from += entries[i].positions[tap] * r->tables[i].axis.steps[X];
            if (entries[i].weights) weight *= entries[i].weights[tap];
        }
        block x = read_line(pointers, r, from, scratch + pixels * channels);
        if (lines == 1 && weight == 1) return x;
        add_line(scratch, line == 0, weight, x, pixels, channels);
    }
    return float_rows(scratch, channels);
}

// `taps` and `channels` are constants in the common cases.
INLINE void resample_line(const cv_pointers *pointers, const cv_cpu_resample *r, block to, block from, int64_t taps,
                          int64_t channels) {
    entry e = entry_of(pointers, r, r->table_count - 1, 0);
    e.taps = taps;
    float *y = to.data;
    for (int64_t left = r->tables[r->table_count - 1].axis.size; left; left--, y += to.row_step) {
        bool filled = is_filled(e);
        for (int64_t c = 0; c < channels; c += LANES) {
            int lanes = lanes_of(channels - c);
            vec sum = splat(filled ? r->fill : -0.0F);
            for (int64_t tap = 0; tap < taps && !filled; tap++) {
                const float *x = (float *)from.data + e.positions[tap] * from.row_step + c;
                sum += (e.weights ? e.weights[tap] : 1.0F) * (channels == 1 ? (vec){*x} : load_part(x, lanes));
            }
            if (channels == 1)
                *y = sum[0];
            else
                store_part(y + c, sum, lanes);
        }
        e.positions += taps;
        if (e.weights) e.weights += taps;
    }
}

static void resample_last_axis(const cv_pointers *pointers, const cv_cpu_resample *r, block to, block from) {
    int64_t taps = r->tables[r->table_count - 1].taps, channels = r->channels.size;
    if (channels == 1 && taps == 1)
        resample_line(pointers, r, to, from, 1, 1);
    else if (channels == 1 && taps == 2)
        resample_line(pointers, r, to, from, 2, 1);
    else if (taps == 1)
        resample_line(pointers, r, to, from, 1, channels);
    else if (taps == 2)
        resample_line(pointers, r, to, from, 2, channels);
    else
        resample_line(pointers, r, to, from, taps, channels);
}

static void run_line(const cv_pointers *pointers, const cv_cpu_resample *r, int64_t index, float *scratch) {
    const struct cv_cpu_table *last = &r->tables[r->table_count - 1];
    int64_t offsets[CV_CPU_VIEWS] = {0}, channels = r->channels.size;
    entry entries[2] = {0};
    bool filled = false;
    for (int i = r->table_count - 2; i >= 0; i--) {
        int64_t output = take_coordinate(&index, r->tables[i].axis.size);
        offsets[Y] += output * r->tables[i].axis.steps[Y];
        entries[i] = entry_of(pointers, r, i, output);
        filled |= is_filled(entries[i]);
    }
    locate(offsets, &r->images, index);
    block y = {element_at(pointers->at[Y], r->y_dtype, offsets[Y]), r->y_dtype, last->axis.steps[Y],
               r->channels.steps[Y]};
    block result = {(void *)&r->fill, CONVOY_FLOAT32, 0, 0};
    if (!filled) {
        bool in_place = y.dtype == CONVOY_FLOAT32 && (y.column_step == 1 || channels == 1);
        result = in_place ? y : float_rows(scratch + 2 * last->inputs * channels, channels);
        resample_last_axis(pointers, r, result, blend_lines(pointers, r, entries, offsets[X], scratch));
    }
    if (result.data != y.data) cv_copy_block(y, result, last->axis.size, channels);
}

CV_KERNEL(resample) {
    const cv_cpu_resample *r = sizes;
    range lines = share_of(r->lines, r->tasks, task);
    for (int64_t line = lines.first; line < lines.end; line++)
        run_line(pointers, r, line, scratch_of(pointers, &r->scratch, slot));
}
