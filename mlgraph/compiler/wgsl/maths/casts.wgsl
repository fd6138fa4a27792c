// Conversions. A float becomes an integer by truncating and saturating, and NaN becomes 0.

// x / 2^bits, rounded to nearest with ties to even. The sum must not overflow.
fn u32_round_off(x: u32, bits: u32) -> u32 {
    return (x + (1u << (bits - 1u)) - 1u + ((x >> bits) & 1u)) >> bits;
}

// The nearest float16. Drivers remove, flush or truncate the built-in conversions.
fn f32_round_to_half(x: f32) -> f32 {
    let size = f32_abs_bits(x);
    let subnormal = f32_bits(round(abs(x) * 0x1p24f) * 0x1p-24f);
    let finite = select(u32_round_off(size, 13u) << 13u, subnormal, size < f32_bits(0x1p-14f));
    let rounded = select(finite, max(size, F32_INFINITY), size >= f32_bits(65520.0));
    return f32_from_bits(rounded | (f32_bits(x) & F32_SIGN));
}

// The bits of the nearest float16.
fn f32_half_bits(x: f32) -> u32 {
    let size = f32_abs_bits(x);
    let normal = min(u32_round_off(size - (112u << 23u), 13u), 0x7c00u);
    let finite = select(normal, u32(round(min(abs(x), 1.0) * 0x1p24f)), size < f32_bits(0x1p-14f));
    return select(finite, 0x7e00u, size > F32_INFINITY) | ((f32_bits(x) >> 16u) & 0x8000u);
}

// pack2x16float may round either way, and may lose infinities, NaN and subnormals. Direct3D's truncates.
fn u32_pack_halves(low: f32, high: f32) -> u32 {
    return f32_half_bits(low) | (f32_half_bits(high) << 16u);
}

// The sum rounds once. SwiftShader's own conversion rounds twice.
fn f32_from_u32(x: u32) -> f32 {
    return fma(f32(x >> 16u), 65536.0, f32(x & 0xffffu));
}

fn i32_from_f32(x: f32) -> i32 {
    let inside = i32(clamp(x, -0x1p31f, 0x1.fffffep30f));
    return select(select(inside, 0x7fffffff, x >= 0x1p31f), 0, f32_is_nan(x));
}

fn u32_from_f32(x: f32) -> u32 {
    let inside = u32(clamp(x, 0.0, 0x1.fffffep31f));
    return select(select(inside, 0xffffffffu, x >= 0x1p32f), 0u, f32_is_nan(x));
}

// The whole part of |x|, which must be below 2^64.
fn u64_truncate(x: f32) -> vec2u {
    return u64_shift_right(vec2u(0u, f32_significand(x) << 8u), vec2u(190u - (f32_abs_bits(x) >> 23u), 0u));
}

fn u64_from_f32(x: f32) -> vec2u {
    let bits = f32_bits(x);
    return select(select(u64_truncate(x), ~vec2u(), bits >= f32_bits(0x1p64f)), vec2u(), bits > F32_INFINITY);
}

fn i64_from_f32(x: f32) -> vec2u {
    let negative = i32(f32_bits(x)) < 0;
    let limit = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), negative);
    return i64_negate_if(u64_min(u64_from_f32(abs(x)), limit), negative);
}

// Correctly rounded: the leading 31 bits decide, if the last of them also tells whether any later bit is set.
fn f32_from_u64(x: vec2u) -> f32 {
    let zeros = u64_leading_zeros(x);
    let top = u64_shift_up(x, zeros);
    let leading = (top.y >> 1u) | min((top.y & 1u) | top.x, 1u);
    return f32_scale(f32(u32_round_off(leading, 7u)), 40 - i32(zeros));
}

fn f32_from_i64(x: vec2u) -> f32 {
    return f32_from_bits(f32_bits(f32_from_u64(i64_abs(x))) | (x.y & F32_SIGN));
}

fn u64_from_u32(x: u32) -> vec2u {
    return vec2u(x, 0u);
}

fn i64_from_i32(x: i32) -> vec2u {
    return vec2u(u32(x), u32(x >> 31u));
}
