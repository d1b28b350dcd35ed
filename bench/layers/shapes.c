#include "shapes.h"

#include "base/numbers.h"

const layer layers[] = {
    {"resnet_3x3_56", 64, 64, 56, 3, 3, 1, 1, 1},
    {"mobilenet_depthwise_56", 144, 144, 56, 3, 3, 1, 144, 1},
    {"inception_1x7_17", 128, 128, 17, 1, 7, 1, 1, 1},
    {"yolo_3x3_80", 32, 32, 80, 3, 3, 1, 1, 1},
    {"unet_down_64", 128, 256, 64, 3, 3, 1, 1, 1},
    {"resnet_1x1_expand_14", 256, 1024, 14, 1, 1, 1, 1, 1},
    {"mobilenet_project_14", 384, 64, 14, 1, 1, 1, 1, 1},
    {"inception_5x5_35", 48, 64, 35, 5, 5, 1, 1, 1},
    {"yolo_3x3_stride_80", 64, 128, 80, 3, 3, 2, 1, 1},
    {"unet_bottom_16", 512, 1024, 16, 3, 3, 1, 1, 1},
    {"resnet_stem", 3, 64, 224, 7, 7, 2, 1, 1},
    {"mobilenet_depthwise_stride_112", 96, 96, 112, 3, 3, 2, 96, 1},
    {"inception_1x1_17", 768, 192, 17, 1, 1, 1, 1, 1},
    {"yolo_1x1_40", 384, 128, 40, 1, 1, 1, 1, 1},
    {"unet_3x3_128", 64, 64, 128, 3, 3, 1, 1, 1},
    {"resnet_3x3_14", 256, 256, 14, 3, 3, 1, 1, 1},
    {"mobilenet_expand_56", 24, 144, 56, 1, 1, 1, 1, 1},
    {"inception_3x3_35", 96, 96, 35, 3, 3, 1, 1, 1},
    {"yolo_3x3_160", 16, 16, 160, 3, 3, 1, 1, 1},
    {"unet_down_32", 256, 512, 32, 3, 3, 1, 1, 1},
    {"resnet_1x1_reduce_56", 256, 64, 56, 1, 1, 1, 1, 1},
    {"mobilenet_depthwise_14", 384, 384, 14, 3, 3, 1, 384, 1},
    {"inception_7x1_17", 160, 192, 17, 7, 1, 1, 1, 1},
    {"yolo_head_80", 64, 80, 80, 3, 3, 1, 1, 1},
    {"unet_up_32", 1024, 512, 32, 3, 3, 1, 1, 1},
    {"resnet_3x3_stride_56", 128, 128, 56, 3, 3, 2, 1, 1},
    {"mobilenet_stem", 3, 32, 224, 3, 3, 2, 1, 1},
    {"inception_3x3_8", 448, 384, 8, 3, 3, 1, 1, 1},
    {"yolo_3x3_20", 128, 128, 20, 3, 3, 1, 1, 1},
    {"resnet_3x3_7", 512, 512, 7, 3, 3, 1, 1, 1},
    {"mobilenet_depthwise_5x5_7", 960, 960, 7, 5, 5, 1, 960, 1},
    {"inception_1x1_35", 288, 64, 35, 1, 1, 1, 1, 1},
    {"yolo_3x3_stride_160", 32, 64, 160, 3, 3, 2, 1, 1},
    {"resnet_1x1_shortcut_28", 512, 1024, 28, 1, 1, 2, 1, 1},
    {"mobilenet_head", 320, 1280, 7, 1, 1, 1, 1, 1},
    {"yolo_stem", 3, 16, 640, 3, 3, 2, 1, 1},
    {"resnet_3x3_28", 128, 128, 28, 3, 3, 1, 1, 1},
    {"resnet_1x1_reduce_7", 2048, 512, 7, 1, 1, 1, 1, 1},
    {"resnet_1x1_expand_56", 64, 256, 56, 1, 1, 1, 1, 1},
    {"resnet_1x1_reduce_28", 512, 128, 28, 1, 1, 1, 1, 1},
    {"resnet_next_grouped_28", 256, 256, 28, 3, 3, 1, 32, 1},
    {"resnet_dilated_28", 256, 256, 28, 3, 3, 1, 1, 2},
};

const int layer_count = CV_COUNT(layers);

convoy_conv_descriptor layer_descriptor(const layer *l, int batch) {
    const int above = l->rows / 2 * l->dilation, beside = l->columns / 2 * l->dilation;
    return (convoy_conv_descriptor){.dtype = CONVOY_FLOAT16,
                                    .spatial_rank = 2,
                                    .batch = batch,
                                    .in_channels = l->channels,
                                    .out_channels = l->outputs,
                                    .groups = l->groups,
                                    .input_size = {l->size, l->size},
                                    .filter_size = {l->rows, l->columns},
                                    .stride = {l->stride, l->stride},
                                    .dilation = {l->dilation, l->dilation},
                                    .pad_before = {above, beside},
                                    .pad_after = {above, beside},
                                    .x.layout = CONVOY_CHANNELS_LAST,
                                    .weights.layout = CONVOY_CHANNELS_LAST,
                                    .y.layout = CONVOY_CHANNELS_LAST};
}
