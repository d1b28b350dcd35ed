#include "detect/decode.h"

#include "report.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum {
    BOX = 4,    // the numbers of a box, with which a candidate starts
    SCALES = 3, // YOLO's grids have cells of 8, 16 and 32 pixels
    FINEST_STRIDE = 8,
    ANCHORS = 3,
    RUN = 4096, // candidates that are ruled out together
    LANES = 16, // a fixed count, which the compiler makes vector instructions of
};

// An output with its batch of one left off.
typedef struct table {
    const float *data;
    int64_t rows, columns;
} table;

static bool view_table(const host_tensor *output, table *view) {
    int rank = output->shape.rank;
    if (rank < 2) return false;
    *view = (table){output->data, output->shape.dims[rank - 2], output->shape.dims[rank - 1]};
    return (size_t)(view->rows * view->columns) == output->elements;
}

static bool refuse(const decoding *job, const char *wanted) {
    char shapes[512] = "";
    for (size_t i = 0, length = 0; i < (size_t)job->output_count && length < sizeof shapes; i++)
        length += snprintf(shapes + length, sizeof shapes - length, "%s%s", i ? ", " : "",
                           shape_format(&job->outputs[i].shape).text);
    return FAIL("%s, but this model gives %s for a frame of %" PRId64 " x %" PRId64 "; is it of another type?", wanted,
                shapes, job->width, job->height);
}

// The best of `count` scores that lie `step` apart.
static detection best_class(const float *scores, int64_t count, int64_t step) {
    detection best = {.score = -INFINITY};
    for (int c = 0; c < count; c++)
        if (scores[c * step] > best.score) best.class = c, best.score = scores[c * step];
    return best;
}

// Both take pixels.
static void add_corners(const decoding *job, detection found, float left, float top, float right, float bottom) {
    if (!(found.score > job->min_score)) return;
    found.left = left / (float)job->width, found.right = right / (float)job->width;
    found.top = top / (float)job->height, found.bottom = bottom / (float)job->height;
    detections_add(job->found, found);
}

static void add_centred(const decoding *job, detection found, float x, float y, float width, float height) {
    add_corners(job, found, x - width / 2, y - height / 2, x + width / 2, y + height / 2);
}

static bool is_class(float number) { return number >= 0 && number < (float)INT_MAX; }

// Marks which of a run of candidates may have a score above the least. Each class's scores for them lie side by side.
static void mark_above(const float *scores, int64_t classes, int64_t step, int run, float min_score,
                       int *restrict above) {
    for (int64_t c = 0; c < classes; c++)
        for (int i = 0; i + LANES <= run; i += LANES)
            for (int lane = 0; lane < LANES; lane++) above[i + lane] |= -(scores[c * step + i + lane] > min_score);
    for (int i = run / LANES * LANES; i < run; i++) above[i] = 1;
}

// The candidates lie along the longer axis.
static bool find_yolo_table(const decoding *job) {
    table all;
    if (!view_table(job->outputs, &all) || all.rows <= BOX || all.columns <= BOX)
        return refuse(job, "a yologeneric model gives a table of boxes and class scores, such as 1x84x2100");
    bool in_columns = all.rows < all.columns;
    int64_t count = in_columns ? all.columns : all.rows, classes = (in_columns ? all.rows : all.columns) - BOX;
    int64_t step = in_columns ? count : 1;
    for (int64_t first = 0; first < count; first += RUN) {
        const int run = count - first < RUN ? (int)(count - first) : RUN;
        int above[RUN] = {0};
        if (in_columns) mark_above(all.data + BOX * step + first, classes, step, run, job->min_score, above);
        for (int64_t i = first; i < first + run; i++) {
            if (in_columns && !above[i - first]) continue;
            const float *at = all.data + (in_columns ? i : i * all.columns);
            add_centred(job, best_class(at + BOX * step, classes, step), at[0], at[step], at[2 * step], at[3 * step]);
        }
    }
    return true;
}

static void find_in_grid(const decoding *job, const host_tensor *grid, int scale) {
    // YOLOv4's and YOLOv7's, in pixels. A model's file does not hold them.
    static const float anchors[SCALES][ANCHORS][2] = {
        {{12, 16}, {19, 36}, {40, 28}}, {{36, 75}, {76, 55}, {72, 146}}, {{142, 110}, {192, 243}, {459, 401}}};
    int64_t fields = grid->shape.dims[1] / ANCHORS, columns = grid->shape.dims[3];
    int64_t cells = grid->shape.dims[2] * columns;
    float stride = (float)(FINEST_STRIDE << scale);
    for (int anchor = 0; anchor < ANCHORS; anchor++)
        for (int64_t cell = 0; cell < cells; cell++) {
            const float *at = (const float *)grid->data + anchor * fields * cells + cell;
            if (!(at[BOX * cells] > job->min_score)) continue;
            detection found = best_class(at + (BOX + 1) * cells, fields - BOX - 1, cells);
            found.score *= at[BOX * cells];
            int64_t x = cell % columns, y = cell / columns;
            add_centred(job, found, (2 * at[0] - 0.5F + (float)x) * stride, (2 * at[cells] - 0.5F + (float)y) * stride,
                        4 * at[2 * cells] * at[2 * cells] * anchors[scale][anchor][0],
                        4 * at[3 * cells] * at[3 * cells] * anchors[scale][anchor][1]);
        }
}

// A grid's size tells its scale, so the outputs may come in any order.
static int scale_of_grid(const decoding *job, const convoy_shape *grid) {
    if (grid->rank != 4 || grid->dims[0] != 1 || grid->dims[1] % ANCHORS || grid->dims[1] / ANCHORS <= BOX + 1)
        return -1;
    for (int scale = 0; scale < SCALES; scale++)
        if (grid->dims[2] * (FINEST_STRIDE << scale) == job->height &&
            grid->dims[3] * (FINEST_STRIDE << scale) == job->width)
            return scale;
    return -1;
}

static bool find_yolo(const decoding *job) {
    if (job->output_count == 1) return find_yolo_table(job);
    for (int i = 0; i < job->output_count; i++) {
        int scale = scale_of_grid(job, &job->outputs[i].shape);
        if (scale < 0)
            return refuse(job, "a yologeneric model with several outputs gives grids with cells of 8, 16 or 32 "
                               "pixels, such as 1x255x40x40");
        find_in_grid(job, &job->outputs[i], scale);
    }
    return true;
}

static bool find_yolox(const decoding *job) {
    int64_t cells = 0;
    for (int scale = 0, stride = FINEST_STRIDE; scale < SCALES; scale++, stride *= 2)
        cells += (job->height / stride) * (job->width / stride);
    table all;
    if (!job->output_count || !view_table(job->outputs, &all) || all.rows != cells || all.columns <= BOX + 1)
        return refuse(job, "a yolox model gives a row for each cell of 8, 16 and 32 pixels, such as 1x3549x85");
    const float *at = all.data;
    for (int scale = 0, stride = FINEST_STRIDE; scale < SCALES; scale++, stride *= 2)
        for (int64_t y = 0; y < job->height / stride; y++)
            for (int64_t x = 0; x < job->width / stride; x++, at += all.columns) {
                if (!(at[BOX] > job->min_score)) continue;
                detection found = best_class(at + BOX + 1, all.columns - BOX - 1, 1);
                found.score *= at[BOX];
                float size = (float)stride;
                add_centred(job, found, (at[0] + (float)x) * size, (at[1] + (float)y) * size, expf(at[2]) * size,
                            expf(at[3]) * size);
            }
    return true;
}

static bool find_yolonas(const decoding *job) {
    enum { ITEM, LEFT, TOP, RIGHT, BOTTOM, SCORE, CLASS, FIELDS };
    table all;
    if (!job->output_count || !view_table(job->outputs, &all) || all.columns != FIELDS)
        return refuse(job, "a yolonas model gives 7 numbers for each box, as exported in the flat format");
    for (const float *at = all.data; at < all.data + all.rows * FIELDS && is_class(at[CLASS]); at += FIELDS)
        add_corners(job, (detection){.class = (int)at[CLASS], .score = at[SCORE]}, at[LEFT], at[TOP], at[RIGHT],
                    at[BOTTOM]);
    return true;
}

static bool find_dfine(const decoding *job) {
    table boxes;
    if (job->output_count < 3 || !view_table(&job->outputs[1], &boxes) || boxes.columns != BOX ||
        job->outputs[0].elements != (size_t)boxes.rows || job->outputs[2].elements != (size_t)boxes.rows)
        return refuse(job, "a dfine model gives labels, boxes and scores, such as 1x300, 1x300x4, 1x300");
    // The model multiplies x by the first of the sizes that it is given, which is the height, and y by the second.
    decoding turned = *job;
    turned.width = job->height, turned.height = job->width;
    const float *labels = job->outputs[0].data, *scores = job->outputs[2].data, *at = boxes.data;
    for (int64_t i = 0; i < boxes.rows; i++, at += BOX)
        if (is_class(labels[i]))
            add_corners(&turned, (detection){.class = (int)labels[i], .score = scores[i]}, at[0], at[1], at[2], at[3]);
    return true;
}

static bool find_rfdetr(const decoding *job) {
    table boxes, logits;
    if (job->output_count < 2 || !view_table(&job->outputs[0], &boxes) || !view_table(&job->outputs[1], &logits) ||
        boxes.columns != BOX || logits.rows != boxes.rows || logits.columns < 2)
        return refuse(job, "an rfdetr model gives boxes and logits, such as 1x300x4, 1x300x91");
    decoding in_fractions = *job;
    in_fractions.width = in_fractions.height = 1;
    for (int64_t i = 0; i < boxes.rows; i++) {
        const float *row = logits.data + i * logits.columns, *at = boxes.data + i * BOX;
        detection found = best_class(row + 1, logits.columns - 1, 1); // the first is the background
        float sum = 0; // of the softmax; most candidates are out of the running after a few terms
        for (int64_t c = 0; c < logits.columns && sum * job->min_score <= 1; c++) sum += expf(row[c] - found.score);
        found.score = 1 / sum;
        add_centred(&in_fractions, found, at[0], at[1], at[2], at[3]);
    }
    return true;
}

const detector_type *detector_type_find(const char *name) {
    static const detector_type types[] = {
        {"yologeneric", find_yolo, .overlap = 0.4F},
        {"yolo-generic", find_yolo, .overlap = 0.4F}, // as Frigate's configuration spells it
        {"yolox", find_yolox, .overlap = 0.4F, .scale = 1, .bgr = true},
        {"yolonas", find_yolonas, .overlap = INFINITY, .scale = 1, .bgr = true}, // the model has already chosen
        {"dfine", find_dfine, .overlap = 0.4F},
        {"rfdetr", find_rfdetr, .overlap = 0.4F},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcmp(types[i].name, name) == 0) return &types[i];
    return NULL;
}
