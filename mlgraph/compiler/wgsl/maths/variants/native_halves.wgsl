// For drivers whose own conversion to float16 is known to be IEEE 754's.

fn u32_pack_halves(low: f32, high: f32) -> u32 {
    return pack2x16float(vec2f(low, high));
}
