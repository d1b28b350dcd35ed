// Depthwise convolution. A thread keeps the weights of COUNT channels in registers and computes ROWS x COLUMNS pixels.
#include "gpu/window.h"

CV_DECLARE_FORMULA(epilogue, EPILOGUE_, CV_AT_OPERANDS);

CV_KERNEL(THREADS, 1) depthwise(const cv_pointers p, const cv_stage sizes) {
    const cv_stage s = CV_SIZES_OR(sizes);
    const unsigned runs = (s.groups + COUNT - 1) / COUNT;
    const unsigned across = (s.out_width + COLUMNS - 1) / COLUMNS, down = (s.out_height + ROWS - 1) / ROWS;
    const unsigned item = (unsigned)cv_block(0) * THREADS + cv_thread(), tile = item / runs;
    int channel = (int)(item % runs) * COUNT;
    cv_pixel corner = {(int)(tile / across / down), (int)(tile / across % down) * ROWS, (int)(tile % across) * COLUMNS};
    cv_pin(channel), cv_pin(corner.image), cv_pin(corner.y), cv_pin(corner.x);
    corner.exists = corner.image < s.images;

    cv_vector<float, COUNT> weights[WINDOW::taps + 1];
#pragma unroll
    for (int tap = 0; tap <= WINDOW::taps; tap++)
        weights[tap] = ((const cv_vector<float, COUNT> *)p.at[CV_AT_WEIGHTS])[tap * runs + item % runs];
    cv_follow(p);

    const int left = s.groups - channel;
    auto pixel_at = [&](int o) {
        int y = corner.y + o / COLUMNS, x = corner.x + o % COLUMNS;
        return cv_pixel{corner.image, y, x,
                        corner.exists && (s.out_height % ROWS == 0 || y < s.out_height) &&
                            (s.out_width % COLUMNS == 0 || x < s.out_width)};
    };
    epilogue<COUNT> epilogues[ROWS * COLUMNS];
#pragma unroll
    for (int o = 0; o < ROWS * COLUMNS; o++) epilogues[o].load(p, s, pixel_at(o), channel, left);
    float out[ROWS][COLUMNS][COUNT];
    WINDOW::slide<X_ACCESS>(
        s, p.at[CV_AT_X], corner, channel, s.groups % COUNT ? left : COUNT, [&](int tap) { return weights[tap]; }, out);
#pragma unroll
    for (int o = 0; o < ROWS * COLUMNS; o++) {
        const auto run = epilogues[o].apply<Y_ACCESS::type>(out[o / COLUMNS][o % COLUMNS]);
        if (pixel_at(o).exists)
            Y_ACCESS::store(p.at[CV_AT_Y], cv_offset(s.y, pixel_at(o), channel), s.y.channel,
                            s.groups % COUNT ? left : COUNT, run);
    }
}
