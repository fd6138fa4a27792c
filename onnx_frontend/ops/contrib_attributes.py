"""The attributes that the translations of onnxruntime's own operators read. A node with any other is refused."""

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_SCORES = "mask_filter_value num_heads scale"
_SELF_ATTENTION = f"{_SCORES} do_rotary past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim unidirectional"
_GROUP_NORM = "activation channels_last epsilon groups"
_QUANTIZATION = "axis block_size output_dtype"
_ROTARY = "interleaved is_packed_batching num_heads rotary_embedding_dim scale"
_TRANSPOSES = "alpha transA transB transBatchA transBatchB"
_EXPERTS = """activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit
    swiglu_limit_after_activation use_sparse_mixer"""

ATTRIBUTES = {
    "Affine": "alpha beta",
    "Attention": _SELF_ATTENTION,
    "CausalConvWithState": """activation channels_last dilation input_channel_offset input_channels ndim
        state_channels_last state_length state_update_capacity state_window""",
    "Crop": "border scale",
    "DecoderMaskedMultiHeadAttention": f"{_SCORES} output_qk past_present_share_buffer",
    "DequantizeLinear": _QUANTIZATION,
    "DynamicQuantizeLSTM": "activation_alpha activation_beta activations clip direction hidden_size input_forget",
    "EmbedLayerNormalization": "epsilon mask_index_type",
    "FusedConv": f"{_WINDOW} activation activation_params group",
    "FusedGemm": "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
    "FusedMatMul": _TRANSPOSES,
    "GatedRMSNorm": "activation epsilon",
    "GatherBlockQuantized": "bits block_size gather_axis quantize_axis",
    "GridSample": "align_corners mode padding_mode",
    "GroupNorm": _GROUP_NORM,
    "GroupQueryAttention": """causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads
        local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale
        sliding_window_cache smooth_softmax softcap v_quant_type""",
    "ImageScaler": "bias scale",
    "LayerNormalization": "axis epsilon stash_type",
    "LinearAttention": "chunk_size kv_num_heads q_num_heads scale state_window update_rule",
    "MatMulBnb4": "K N block_size quant_type training_mode transB",
    "MatMulNBits": "K N accuracy_level bits block_size weight_prepacked",
    "MoE": _EXPERTS,
    "MRotaryEmbedding": f"{_ROTARY} mrope_layout mrope_section",
    "MultiHeadAttention": f"{_SCORES} unidirectional",
    "NhwcConv": f"{_WINDOW} group",
    "NhwcMaxPool": f"{_WINDOW} ceil_mode",
    "ParametricSoftplus": "alpha beta",
    "QAttention": _SELF_ATTENTION,
    "QEmbedLayerNormalization": "epsilon",
    "QGemm": "alpha transA transB",
    "QLinearAveragePool": f"{_WINDOW} ceil_mode channels_last count_include_pad",
    "QLinearConcat": "axis",
    "QLinearConv": f"{_WINDOW} channels_last group",
    "QLinearGlobalAveragePool": "channels_last",
    "QLinearLeakyRelu": "alpha",
    "QLinearSoftmax": "axis opset",
    "QMoE": f"""{_EXPERTS} accuracy_level block_size expert_weight_bits fc1_expert_weight_bits fc2_expert_weight_bits
        fc3_expert_weight_bits quant_type weights_prepacked""",
    "QuantizeLinear": f"{_QUANTIZATION} precision saturate",
    "QuickGelu": "alpha",
    "RotaryEmbedding": _ROTARY,
    "ScaledTanh": "alpha beta",
    "SimplifiedLayerNormalization": "axis epsilon stash_type",
    "SkipGroupNorm": _GROUP_NORM,
    "SkipLayerNormalization": "epsilon",
    "SkipSimplifiedLayerNormalization": "epsilon",
    "ThresholdedRelu": "alpha",
    "TransposeMatMul": _TRANSPOSES,
    "Trilu": "upper",
}
