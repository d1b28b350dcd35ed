// Runs of neighbouring channels of one pixel: how they are loaded, stored, and passed through a formula.
#pragma once

#include "gpu/common.h"
#include "gpu/conv_sizes.h"

template <class T, class U>
constexpr bool cv_same = false;
template <class T>
constexpr bool cv_same<T, T> = true;

struct cv_pixel {
    int image, y, x;
    bool exists;
};

CV_DEVICE int cv_offset(const cv_steps &steps, const cv_pixel &pixel, int channel) {
    return pixel.image * steps.image + pixel.y * steps.row + pixel.x * steps.column + channel * steps.channel;
}

// Whether a pixel lies in a stage's input or output, of the given size.
CV_DEVICE bool cv_is_inside(const cv_stage &s, int y, int x, int height, int width) {
    if (s.folded_pixels) return y * 8 + x < s.folded_pixels;
    return (unsigned)y < (unsigned)height && (unsigned)x < (unsigned)width;
}

// `count` floats of type T, kept as whole words so that narrow ones stay two to a register.
template <class T, int count>
struct cv_run {
    static constexpr int per_word = 4 / sizeof(T);
    unsigned words[count / per_word];

    CV_DEVICE float operator[](int i) const {
        unsigned word = words[i / per_word];
        if constexpr (per_word == 1)
            return cv_from_bits(word);
        else
            return cv_widen(T{(unsigned short)(word >> i % 2 * 16)});
    }

    template <class From>
    static CV_DEVICE cv_run of(const From &values) {
        cv_run run;
#pragma unroll
        for (int i = 0; i < count / per_word; i++) {
            if constexpr (per_word == 1)
                run.words[i] = cv_to_bits(values[i]);
            else if constexpr (cv_same<T, cv_float16>)
                run.words[i] = cv_narrow_halves(values[2 * i], values[2 * i + 1]);
            else
                run.words[i] = cv_narrow_bfloats(values[2 * i], values[2 * i + 1]);
        }
        return run;
    }

    // Zeroes all but the first `kept`, which a product with a zero weight would not do for NaN.
    CV_DEVICE void keep(int kept) {
#pragma unroll
        for (int i = 0; i < count / per_word; i++)
            words[i] &= kept >= (i + 1) * per_word ? ~0U : kept > i * per_word ? 0xffffU : 0;
    }
};

// How a tensor of type T is reached: `aligned` channels at a time. If it is `ragged`, its channel count may not divide
// by that. In a call, `left` counts the channels that exist from the first one of the run on.
template <class T, int aligned, bool ragged>
struct cv_access {
    typedef T type;
    static constexpr bool is_ragged = ragged, is_chunked = aligned * sizeof(T) == 16;
    static constexpr int per_word = 4 / sizeof(T);

    // What does not exist is zero, except in the rest of an aligned piece that begins with a channel that does.
    template <int count>
    static CV_DEVICE cv_run<T, count> load(const void *tensor, int offset, int step, int left, bool wanted) {
        constexpr int piece = count < aligned ? count : aligned;
        cv_run<T, count> run;
#pragma unroll
        for (int i = 0; i < count; i += piece) {
            const T *from = (const T *)tensor + offset + i * (aligned > 1 ? 1 : step);
            if constexpr (piece >= per_word) {
                cv_vector<unsigned, piece / per_word> words = {};
                if (wanted && i < left) words = *(const decltype(words) *)from;
#pragma unroll
                for (int w = 0; w < piece / per_word; w++) run.words[i / per_word + w] = words.at[w];
            } else {
                unsigned bits = wanted && i < left ? from->bits : 0;
                run.words[i / 2] = i % 2 ? run.words[i / 2] | bits << 16 : bits;
            }
        }
        return run;
    }

    template <int count>
    static CV_DEVICE void store(void *tensor, int offset, int step, int left, const float (&values)[count]) {
        constexpr int piece = count < aligned ? count : aligned;
        const auto run = cv_run<T, count>::of(values);
#pragma unroll
        for (int i = 0; i < count; i += piece) {
            T *to = (T *)tensor + offset + i * (aligned > 1 ? 1 : step);
            if constexpr (piece > 1) {
                cv_vector<unsigned, piece / per_word> words;
#pragma unroll
                for (int w = 0; w < piece / per_word; w++) words.at[w] = run.words[i / per_word + w];
                if (i + piece <= left) *(decltype(words) *)to = words;
                if (!ragged || i + piece <= left) continue;
            }
#pragma unroll
            for (int e = 0; e < piece; e++)
                if (i + e < left) cv_assign(to[e], values[i + e]);
        }
    }
};

// Declares NAME<count>: a formula, with its operands for one run of one pixel. OPERANDS(X) lists X(number, access).
#define CV_DECLARE_FORMULA(NAME, OPERANDS, FORMULA, FIRST_POINTER)                                                     \
    template <int count>                                                                                               \
    struct NAME {                                                                                                      \
        static constexpr int first_pointer = FIRST_POINTER;                                                            \
        OPERANDS(CV_OPERAND_FIELD)                                                                                     \
        CV_DEVICE void load(const cv_pointers &p, const cv_stage &s, const cv_pixel &pixel, int channel, int left){    \
            OPERANDS(CV_OPERAND_LOAD)} CV_DEVICE void apply(float (&operand_0)[count]) const {                         \
            _Pragma("unroll") for (int i = 0; i < count; i++) operand_0[i] = FORMULA(CV_OPERAND_AT_I);                 \
        }                                                                                                              \
    }
#define CV_OPERAND_FIELD(n, ...) cv_run<__VA_ARGS__::type, count> operand_##n;
#define CV_OPERAND_LOAD(n, ...)                                                                                        \
    operand_##n = __VA_ARGS__::load<count>(p.at[first_pointer + (n)-1], cv_offset(s.operands[(n)-1], pixel, channel),  \
                                           s.operands[(n)-1].channel, left, pixel.exists);
#define CV_OPERAND_AT_I(n) operand_##n[i]
