"""Neural network operators, under Relay's names."""

from relay_ops.operators.image.upsampling import upsampling as upsampling, upsampling3d as upsampling3d
from relay_ops.operators.nn.blocks import (
    batch_to_space_nd as batch_to_space_nd,
    depth_to_space as depth_to_space,
    space_to_batch_nd as space_to_batch_nd,
    space_to_depth as space_to_depth,
)
from relay_ops.operators.nn.convolution import (
    contrib_conv2d_nchwc as contrib_conv2d_nchwc,
    conv1d as conv1d,
    conv1d_transpose as conv1d_transpose,
    conv2d as conv2d,
    conv2d_transpose as conv2d_transpose,
    conv3d as conv3d,
    conv3d_transpose as conv3d_transpose,
)
from relay_ops.operators.nn.correlation import correlation as correlation
from relay_ops.operators.nn.deformable import (
    deformable_conv2d as deformable_conv2d,
    modulated_deformable_conv2d as modulated_deformable_conv2d,
)
from relay_ops.operators.nn.matmul import (
    batch_matmul as batch_matmul,
    contrib_dense_pack as contrib_dense_pack,
    dense as dense,
    matmul as matmul,
)
from relay_ops.operators.nn.normalization import (
    batch_norm as batch_norm,
    dropout as dropout,
    dropout_raw as dropout_raw,
    group_norm as group_norm,
    instance_norm as instance_norm,
    l2_normalize as l2_normalize,
    layer_norm as layer_norm,
    lrn as lrn,
    prelu as prelu,
)
from relay_ops.operators.nn.padding import (
    dilate as dilate,
    fifo_buffer as fifo_buffer,
    mirror_pad as mirror_pad,
    pad as pad,
)
from relay_ops.operators.nn.pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
    avg_pool1d as avg_pool1d,
    avg_pool2d as avg_pool2d,
    avg_pool3d as avg_pool3d,
    global_avg_pool1d as global_avg_pool1d,
    global_avg_pool2d as global_avg_pool2d,
    global_avg_pool3d as global_avg_pool3d,
    global_max_pool1d as global_max_pool1d,
    global_max_pool2d as global_max_pool2d,
    global_max_pool3d as global_max_pool3d,
    max_pool1d as max_pool1d,
    max_pool2d as max_pool2d,
    max_pool3d as max_pool3d,
)
from relay_ops.operators.nn.softmax import (
    cross_entropy as cross_entropy,
    cross_entropy_with_logits as cross_entropy_with_logits,
    fast_softmax as fast_softmax,
    log_softmax as log_softmax,
    softmax as softmax,
)
from relay_ops.operators.nn.windows import (
    get_pad_tuple1d as get_pad_tuple1d,
    get_pad_tuple2d as get_pad_tuple2d,
    get_pad_tuple3d as get_pad_tuple3d,
)
from relay_ops.operators.tensor.elementwise import bias_add as bias_add, leaky_relu as leaky_relu, relu as relu
from relay_ops.operators.tensor.reshape import batch_flatten as batch_flatten

contrib_depthwise_conv2d_nchwc = contrib_conv2d_nchwc
